"""The part of a fold that concerns other instances: the children that it starts, and the events that it tells."""

import re
from collections.abc import Callable, Mapping
from secrets import token_hex
from typing import Any, Protocol

from motive_django.chart.compiler import Machine, Node
from motive_django.chart.definition import Context, Ref, Step
from motive_django.chart.definition.family import MAX_CHILDREN, NewChild, Spawn, Told
from motive_django.chart.definition.step import StepSource
from motive_django.chart.definition.values import as_event
from motive_django.chart.errors import ChartError, Refused, gettext_noop, printable
from motive_django.chart.validation import fields_of

MAX_CHILD_KEY = 200
REF = re.compile(r"[A-Za-z0-9_-]{1,200}")


class Fold(StepSource, Protocol):
    machine: Machine
    entered: Mapping[Node, Any]

    def call(self, fn: Callable[[Any], Any], argument: object) -> Any: ...
    def act(self, fn: Callable[[Any], Any], argument: object) -> Any: ...


class Family:
    def __init__(self, run: Fold) -> None:
        self.run = run
        self.told: list[Told] = []
        self.started: dict[Node, list[NewChild]] = {}
        self.adopted: set[Ref] = set()

    def new_children(self, node: Node, active: int) -> list[NewChild]:
        """The children of a state that this step has entered. `each` is asked once, when they are first needed."""
        if node not in self.started:
            self.started[node] = []  # so that `each` itself sees only the children of other states
            step = Step(self.run, active, node)
            step._event = self.run.entered[node]  # the event that entered the state, which may not be the latest
            self.started[node] = [child for spawn in node.spawns for child in self._children_of(spawn, step)]
        return self.started[node]

    def _children_of(self, spawn: Spawn, step: Step) -> list[NewChild]:
        contexts = self.run.call(_as_contexts, self.run.call(spawn.each, step))
        chart = spawn.chart_name
        earlier = self.run.host.earlier_children(chart) if contexts else {}
        self.adopted.update(earlier.values())
        return [NewChild(chart, key, earlier.get(key) or Ref(token_hex(16)), each) for key, each in contexts.items()]

    def refs(self, active: int) -> dict[str, Ref]:
        run, found = self.run, dict[str, Ref]()
        for node in (node for node in run.machine.among(active) if node.spawns):
            children = self.new_children(node, active) if node in run.entered else run.host.children(node.name)
            for child in children:
                if found.setdefault(child.key, child.ref) != child.ref:
                    raise ChartError(f'Two children have the key "{child.key}". step.children needs them to differ.')
        return found

    def tell(self, to: Callable[[Step], Any], event_of: Callable[[Step], Any], step: Step) -> None:
        call, act = self.run.call, self.run.act
        refs = call(lambda given: _as_refs(given, step.ref), act(to, step))
        if not refs:
            return
        event = call(as_event, act(event_of, step))
        if event:
            self.told += [Told(ref, event) for ref in refs]

    def leave(self, node: Node) -> None:
        """Tell the unfinished children of a state that it is left. If this step entered it, they never start."""
        if node in self.run.entered:
            never_started = {child.ref for child in self.started.pop(node, ())} - self.adopted
            self.told = [told for told in self.told if told.to not in never_started]
            return
        cancels = {spawn.chart_name: spawn.cancel() for spawn in node.spawns if spawn.cancel}
        if cancels:
            unfinished = (child for child in self.run.host.children(node.name) if not child.done)
            self.told += [Told(child.ref, cancels[child.chart]) for child in unfinished if child.chart in cancels]


def too_many_children() -> Refused:
    refusal = Refused("too-large", gettext_noop("This would start too many things at once. Split it into parts."))
    refusal.add_note(f"One step can start at most {MAX_CHILDREN} children, counting their own children.")
    return refusal


def _as_contexts(given: Any) -> dict[str, Mapping[str, Any]]:
    if not isinstance(given, Mapping):
        raise TypeError(f"`each` must give a dict from each child's key to its context, not {type(given).__name__}.")
    if len(given) > MAX_CHILDREN:
        raise too_many_children()
    contexts: dict[str, Mapping[str, Any]] = {}
    for key, context in given.items():
        text = str(key)
        if text in contexts or not 0 < len(text) <= MAX_CHILD_KEY or printable(text) != text:
            raise ValueError(f"As text, the keys of `each` must differ, and have 1 to {MAX_CHILD_KEY} characters.")
        if not isinstance(context, Context | Mapping | None):
            raise TypeError(f"A child's context must be a dict or a Context, not {type(context).__name__}.")
        contexts[text] = fields_of(context) if isinstance(context, Context) else dict(context or {})
    return contexts


def _as_refs(given: Any, own: Ref) -> list[Ref]:
    """The instance's own ref is always allowed. It is empty in a fold that has no database."""
    if isinstance(given, Mapping):
        given = given.values()
    elif isinstance(given, str):
        given = [given]
    refs: list[Any] = [ref for ref in given or () if ref is not None]
    if not all(isinstance(ref, Ref) and (ref == own or REF.fullmatch(ref)) for ref in refs):
        raise TypeError("tell(...) goes to a motive.Ref, several, or None. Store a ref in a field of that type.")
    return list(dict.fromkeys(refs))
