"""Runs one event through a chart: its guards, its actions and the transitions that follow from it.

This is the part of the W3C SCXML algorithm (Appendix D) that needs data. `compiler/planner.py` has the rest.
"""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from functools import cached_property, partial
from typing import Any, NoReturn

from pydantic import BaseModel

from motive_django.chart import codec
from motive_django.chart.compiler import Configuration, Edge, Machine, Node, Plan
from motive_django.chart.definition import SYSTEM, Actor, Command, Event, Intent, Ref, Snapshot, Step, deep_copy
from motive_django.chart.definition.actors import keys_of
from motive_django.chart.definition.pages import Cleaned
from motive_django.chart.definition.step import Host
from motive_django.chart.definition.values import deep_copy_model
from motive_django.chart.errors import CODES, BadField, Invalid, Refused, gettext_noop
from motive_django.chart.fold.family import Family
from motive_django.chart.validation import with_own_integers

MICROSTEPS = range(1000)  # far more than any real chart needs, and a millisecond or two when one loops
NO_HOST = Host()


class Run:
    """A fold in progress. It starts from a snapshot, and gathers what the step must commit."""

    # Class-level defaults keep a plain fold from paying for what it does not use.
    receipt: Any = None
    receipt_was_read = False
    assigned: tuple[Mapping[str, Any], ...] = ()  # what each assign action gave
    refusal: Refused | None = None  # why the last selection skipped a transition
    deferred: Mapping[str, Any] = {}  # a person's edits that wait for the end of the step
    edited_read_only = False
    edited = False  # the actor has changed a field, and so is an author
    cleaned: Mapping[Edge, Any] = {}  # what each transition's `.validate` functions returned, and left out
    left_out: Mapping[str, Any] = {}  # the fields of skipped pages, as a step that submits leaves them
    memo: Mapping[Any, Any] = {}  # what pages have worked out while the present transitions are chosen
    writes: tuple[tuple[Callable[[Step], object], Step], ...] = ()
    entered: Mapping[Node, Any] = {}  # the entered states that have state rows, each with the event that entered it
    left: frozenset[Node] = frozenset()  # the states whose rows must be cancelled

    def __init__(
        self,
        machine: Machine,
        origin: Snapshot[Any],
        actor: Actor = SYSTEM,
        now: datetime | None = None,
        host: Host = NO_HOST,
    ) -> None:
        self.machine = machine
        self.origin = origin
        self.actor = actor
        self.now = now
        self.host = host
        self.context: Any = origin.context
        self.config: Configuration = machine.config(origin.state, origin.memory)
        self.committed = self.config.committed  # began in a committed state, or has passed through one
        self.reset = False  # came back to the initial state
        self.event: Any = None
        self.queue: tuple[tuple[Any, Any], ...] = ()
        self.intents: list[Intent] = []

    @cached_property
    def family(self) -> Family:
        return Family(self)

    @cached_property
    def notes(self) -> dict[str, Any]:
        return self.host.notes()

    @cached_property
    def locale(self) -> list[Any] | None:
        return self.host.locale()

    def select(self, event: Event, trigger: object = None) -> Plan:
        """Choose the transitions for an outside event, and assign the fields that their `.validate` returned."""
        self.event = event
        if self.machine.converts:
            self._copy_integers()
        person = self.actor is not SYSTEM
        if (Command if person else Event) not in type(event).__mro__:
            raise wrong_event(event)
        plan = self._select(trigger or type(event), person)
        if plan is None:
            raise self.refusal or Refused("no-transition")
        if self.left_out:
            self._leave_out_if_submitted(plan)
        return plan

    def fire(self, event: Event, trigger: object = None) -> None:
        """Fold an event whose transitions must have no effect."""
        plan = self.select(event, trigger)
        if plan.effect:
            raise Refused("effect-bound")
        self.take(plan)

    def take(self, plan: Plan) -> None:
        """Take a microstep, then the eventless transitions and internal events that follow from it."""
        for _ in MICROSTEPS:
            self._microstep(plan)
            following = self._next_plan() if self.queue or None in self.config.chains else None
            if following is None:
                self.conclude()
                return
            if following.effect:
                raise Refused("effect-bound")
            if self.left_out:
                self._leave_out_if_submitted(following)
            plan = following
        loop = RuntimeError(
            f"{self.machine.root.path} is still looping in {plan.state} after {len(MICROSTEPS)} microsteps."
        )
        raise chart_mistake(loop) from loop

    def edit(self, fields: Mapping[str, Any]) -> None:
        """Apply a person's changes that are editable now. The others wait for the end of the step."""
        editable = frozenset() if self.config.read_only else self.config.editable
        self.deferred = {name: value for name, value in fields.items() if name not in editable}
        self.edited, self.edited_read_only = bool(fields), self.config.read_only
        if not self.config.read_only and (never_editable := self.deferred.keys() - self.machine.editable):
            raise reserved_fields(never_editable)
        self.assign({name: value for name, value in fields.items() if name in editable})

    def conclude(self) -> None:
        """The last part of every write: the edits that waited, then the invariants."""
        if self.deferred:
            if self.edited_read_only and not self.reset:
                raise Refused("draft-committed")
            if not_editable := self.deferred.keys() - (() if self.config.read_only else self.config.editable):
                raise reserved_fields(not_editable)
            self.assigned = ()  # from here on, a bad value is the person's
            self.assign(self.deferred)
        for invariant in self.config.invariants:
            if reason := self.call(invariant, deep_copy(self.context)):
                raise Refused("invalid-context", reason)

    def assign(self, fields: Mapping[str, Any] | None, *, from_chart: bool = False) -> None:
        if not fields:
            return
        try:
            self.context = codec.replace(self.context, fields, (self.event, self.context) if from_chart else ())
        except Refused as refusal:
            self._refuse(refusal)
        except Exception as error:
            raise chart_mistake(error) from error

    def call(self, fn: Callable[[Any], Any], argument: object) -> Any:
        """Run the chart's own code. Its exceptions become refusals that do not repeat their text."""
        try:
            return fn(argument)
        except Refused as refusal:
            refusal.snapshot = None  # of another instance, which this caller may not be allowed to see
            raise
        except self.host.outages:
            raise
        except Invalid as invalid:
            raise Refused("invalid-input", errors=invalid.errors) from invalid
        except Exception as error:
            raise chart_mistake(error) from error

    act = call  # for the actions alone, which a rehearsal may leave out

    def encode(self, limit: int | None) -> str:
        """The context as it is to be stored. The run goes on with the value that will be read back."""
        try:
            text, self.context = codec.encode(self.context, limit)
        except Refused as refusal:
            self._refuse(refusal)
        return text

    def _refuse(self, refusal: Refused) -> NoReturn:
        """Refuse a context. A value that an action gave is the chart's mistake, which no caller can correct."""
        fields = {path: path.split(".")[0] for path in refusal.errors}
        given = {str(name) for assigned in self.assigned for name in assigned}
        if refusal.code != "too-large" and not given.isdisjoint(fields.values()):
            mistake = BadField(f"{self.machine.root.path}: an action gave a bad field: {refusal.errors}")
            raise chart_mistake(mistake) from mistake
        shown = {path: texts for path, texts in refusal.errors.items() if fields[path] not in self.machine.hidden}
        raise Refused(refusal.code, errors=shown) from refusal

    def copy_context(self, context: Any) -> Any:
        found, fields = self.machine.context_layout, context.__dict__
        # Up to about 16 scalars, validating them is quicker than copying the model. It marks every field as set.
        if found.only_scalars and len(context.model_fields_set) == len(fields) <= 16:
            return found.validate(fields, by_alias=False, by_name=True)
        return deep_copy_model(context)

    def read_receipt(self) -> Any:
        self.receipt_was_read = True
        return deep_copy(self.receipt)

    def read_children(self, active: int) -> dict[str, Ref]:
        return self.family.refs(active)

    def is_active(self, state: str, active: int) -> bool:
        return bool(active & self.machine.node(state).bit)

    def is_assigned(self, source: Node, active: int) -> bool:
        nearest = next((node for node in (source, *source.ancestors) if node.assignees), None)
        inner = (node for node in self.machine.among(source.inside & active) if node.assignees)
        nodes = [nearest] if nearest else list(inner)
        standing = self.host.standing(self.actor)
        if standing is None:
            nodes = [node for node in nodes if self._holds_tenant() and self.actor.is_among(self.assignees_of(node))]
        else:
            names = self.host.stored_names(tuple(node.name for node in nodes))
            nodes = [node for node, name in zip(nodes, names, strict=True) if name in standing.assigned]
        # What is stored knows nothing of an edit in this very step, or of a deploy since the last.
        return any(not self.actor.is_among(self.excluded_from(node)) for node in nodes)

    def may_edit(self) -> bool:
        """Whether the actor is SYSTEM, the owner or an editor."""
        actor, origin = self.actor, self.origin
        is_owner = actor.key == origin.owner.key
        if actor is SYSTEM or (is_owner and origin.tenant is None and not self.machine.tenanted):
            return True
        if (stored := self.host.is_editable_by(actor)) is not None:
            return stored
        return self._holds_tenant() and (is_owner or actor.is_among(self.people(self.machine.chart.editors)))

    def _holds_tenant(self) -> bool:
        return self.origin.tenant is None or self.actor.holds(self.origin.tenant)

    def read_authors(self) -> list[Actor]:
        editing = [self.actor.key] if self.edited and self.actor is not SYSTEM else []
        return list(map(Actor.from_key, dict.fromkeys([self.origin.owner.key, *self.host.authors(), *editing])))

    def assignees_of(self, node: Node) -> list[str]:
        keys: list[str] = self.call(keys_of, self.call(node.assignees, self.step(node))) if node.assignees else []
        return keys

    def excluded_from(self, node: Node) -> list[str]:
        return list(dict.fromkeys(key for fn in node.excluded for key in self.people(fn, allow_text=True)))

    def people(self, fn: Callable[[Step], Any] | None, *, allow_text: bool = False) -> list[str]:
        """The keys that `editors`, `viewers` or `excluded` gives. Any step may ask them, so they see no event."""
        step = self.step(self.machine.root)
        step._event = None
        keys: list[str] = self.call(partial(keys_of, allow_text=allow_text), self.call(fn, step)) if fn else []
        return keys

    def leave(self, node: Node) -> None:
        """Note that a state with state rows is left."""
        if node.spawns:
            self.family.leave(node)
        self.entered = {other: event for other, event in self.entered.items() if other is not node}
        self.left |= {node}

    def step(self, node: Node) -> Step:
        return Step(self, self.config.active, node)

    def snapshot(self) -> Snapshot[Any]:
        old, new = self.origin, self.config
        # Calling Snapshot(...) would make a plain fold a tenth slower.
        return tuple.__new__(Snapshot, (
            old.chart, old.version, new.state, self.context, new.memory, new.done, old.position + 1,
            old.id, old.ref, old.owner, old.token, False, None, old.tenant, old.title, False,
        ))  # fmt: skip

    def _copy_integers(self) -> None:
        self.context, self.event = with_own_integers(self.context), with_own_integers(self.event)

    def _leave_out_if_submitted(self, plan: Plan) -> None:
        reached = self.machine.config(plan.state, plan.memory)
        entered = self.machine.among(reached.active & ~self.config.active)
        if plan.effect or reached.committed or any(node.kind == "final" for node in entered):
            self.assign(self.left_out, from_chart=True)
            self.left_out = {}

    def _next_plan(self) -> Plan | None:
        plan = self._select(None, False)
        while plan is None and self.queue:
            (trigger, event), self.queue = self.queue[0], self.queue[1:]
            self.event = event or self.event
            plan = self._select(trigger, False) or self._select(None, False)
        return plan

    def _select(self, trigger: object, person: bool) -> Plan | None:
        config = self.config
        enabled = config.unconditional.get(trigger)
        if enabled and (not person or self.may_edit()):
            return self.machine.plan(config, enabled)
        if self.memo:
            self.memo = {}
        results: dict[Edge, bool] = {}
        for chain in config.chains.get(trigger, ()):
            for edge in chain:
                if edge not in results:
                    results[edge] = (not person or self._is_allowed(edge)) and self._meets_conditions(edge)
                if results[edge]:
                    break
        enabled = tuple([edge for edge, passed in results.items() if passed])
        if not enabled:
            return None
        plan = self.machine.plan(config, enabled)
        if self.cleaned:
            for edge in plan.edges:
                fields, left_out = self.cleaned.get(edge, (None, {}))
                self.assign(fields, from_chart=True)
                self.left_out = {**self.left_out, **left_out}
            self.cleaned = {}
        return plan

    def _is_allowed(self, edge: Edge) -> bool:
        if not edge.rules and not self.may_edit():
            self.refusal = self.refusal or only_editors(self.machine)
            return False
        for _, rule, because in edge.rules:
            if not self.call(rule, self.step(edge.source)):
                self.refusal = self.refusal or Refused("forbidden", because)
                return False
        return True

    def _meets_conditions(self, edge: Edge) -> bool:
        context, cleaned = self.context, dict[str, Any]()
        left_out: dict[str, Any] = {}
        try:
            for kind, fn, because in edge.conditions:
                if kind == "validate":
                    # A later guard sees the cleaned fields; they stay only if the transition is taken.
                    fields = self.validate(fn, edge.source)
                    self.assign(fields, from_chart=True)
                    cleaned.update(fields or {})
                    if type(fields) is Cleaned:
                        left_out.update(fields.left_out)
                elif not self.call(fn, Step(self, self.config.active, edge.source)):
                    if self.refusal is None or self.refusal.code == "forbidden":
                        self.refusal = Refused("guard-failed", because)
                    return False
        finally:
            self.context = context
        if cleaned or left_out:
            self.cleaned = {**self.cleaned, edge: (cleaned, left_out)}
        return True

    def validate(self, fn: Callable[[Step], Any], node: Node) -> Any:
        return self.call(fn, self.step(node))

    def _microstep(self, plan: Plan) -> None:
        for kind, what, active, node in plan.ops:
            if kind == "assign":
                if self.machine.converts:
                    self._copy_integers()
                if fields := self.act(what, Step(self, active, node)):
                    self.assigned += (fields,)
                    self.assign(fields, from_chart=True)
            elif kind == "emit":
                self.intents += self.call(_as_intents, self.act(what, Step(self, active, node)))
            elif kind == "raise_event":
                if event := self.call(_as_event, self.act(what, Step(self, active, node))):
                    self.queue += ((type(event), event),)
            elif kind == "done":
                self.queue += ((what, None),)
            elif kind == "in_transaction":
                self.writes += ((what, Step(self, active, node)),)
            elif kind == "add_rows":
                self.entered = {**self.entered, what: self.event}
            elif kind == "tell":
                self.family.tell(what.to, what.fn, Step(self, active, node))
            else:
                self.leave(what)
        reached = self.machine.config(plan.state, plan.memory)
        if reached.initial and not self.config.initial:
            self.reset = True
        if reached.committed:
            self.committed = True
        self.config = reached


def chart_mistake(error: Exception) -> Refused:
    """The refusal for an error in a chart's code. Only a traceback shows the error, so no person is shown it."""
    refusal = Refused("internal-error")
    refusal.add_note(f"The chart's own code raised {type(error).__name__}: {error}")
    return refusal


def wrong_event(event: object) -> Exception:
    """The error for something that is not an event, or is an event that a person cannot fire."""
    if not isinstance(event, Event):
        example = event.__name__ if isinstance(event, type) else "Next"
        return TypeError(f"Expected an event, such as {example}(), not {event!r}.")
    refusal = Refused("forbidden", gettext_noop("You cannot send this event. Choose an available command."))
    refusal.add_note(f"{type(event).__name__} is not a motive.Command, so only SYSTEM may fire it.")
    return refusal


def only_editors(machine: Machine) -> Refused:
    if machine.chart.editors:
        return Refused("forbidden", gettext_noop("Only the owner and editors can do this."))
    return Refused("forbidden", gettext_noop("Only the owner can do this."))


def reserved_fields(names: Iterable[str]) -> Refused:
    return Refused("field-reserved", errors=dict.fromkeys(sorted(names), CODES["field-reserved"][1]))


def _as_intents(result: Any) -> list[Intent]:
    intents = [result] if BaseModel in type(result).__mro__ or isinstance(result, type) else list(result or ())
    if not all(Intent in type(intent).__mro__ for intent in intents):
        raise TypeError(f"emit must give an Intent(...), or a list of them, not {_describe(result)}.")
    return intents


def _as_event(result: Any) -> Any:
    if not (result is None or isinstance(result, Event)):
        raise TypeError(f"raise_event must give an Event(...), not {_describe(result)}.")
    return result


def _describe(result: object) -> str:
    return f"the class {result.__name__}" if isinstance(result, type) else type(result).__name__
