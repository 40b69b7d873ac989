"""The functions that declare transitions and actions: `on`, `after`, `assign`, `emit` and the others."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Generic, Literal, NamedTuple, Self

from typing_extensions import TypeVar

from motive_django.chart.definition.actors import Ref
from motive_django.chart.definition.effects import Call, Effect
from motive_django.chart.definition.step import Step
from motive_django.chart.definition.values import Context, Event, Intent, Timeout

C = TypeVar("C", bound=Context, default=Any)
E = TypeVar("E")
Fired = TypeVar("Fired", bound=Event)
Fields = Mapping[str, Any] | None
Intents = Intent | Iterable[Intent] | None
Receivers = Ref | Iterable[Ref] | Mapping[str, Ref] | None
Delay = timedelta | Callable[[Step[C]], timedelta | datetime]


class Action(NamedTuple):
    kind: Literal["assign", "emit", "raise_event", "in_transaction", "tell"]
    fn: Callable[[Step], Any]
    to: Callable[[Step], Receivers] | None = None


class Condition(NamedTuple):
    kind: Literal["when", "allow", "validate"]
    fn: Callable[[Step], Any]
    because: object = None


@dataclass(frozen=True)
class Transition(Generic[E, C]):
    """Each method gives a new transition, so a half-built one can be shared."""

    kind: Literal["on", "always", "done", "after"]
    trigger: Any
    targets: tuple[str, ...]
    internal: bool
    conditions: tuple[Condition, ...] = ()
    actions: tuple[Action, ...] = ()
    effects: tuple[Effect, ...] = ()
    since: int = 1  # the version of the chart in which a timer is new

    def when(self, guard: Callable[[Step[C, E]], object], because: object = None) -> Self:
        return replace(self, conditions=(*self.conditions, Condition("when", guard, because)))

    def allow(self, rule: Callable[[Step[C, E]], object], because: object = None) -> Self:
        return replace(self, conditions=(*self.conditions, Condition("allow", rule, because)))

    def validate(self, fn: Callable[[Step[C, E]], Fields]) -> Self:
        return replace(self, conditions=(*self.conditions, Condition("validate", fn)))

    def effect(self, fn: Callable[[Call[C, E]], object], *, failed: type[Event] | None = None) -> Self:
        effect = replace(fn if isinstance(fn, Effect) else Effect(fn), failed=failed)
        return replace(self, effects=(*self.effects, effect))

    def assign(self, fn: Callable[[Step[C, E]], Fields]) -> Self:
        return replace(self, actions=(*self.actions, assign(fn)))

    def emit(self, fn: Callable[[Step[C, E]], Intents]) -> Self:
        return replace(self, actions=(*self.actions, emit(fn)))

    def raise_event(self, fn: Callable[[Step[C, E]], Event | None]) -> Self:
        return replace(self, actions=(*self.actions, raise_event(fn)))

    def in_transaction(self, fn: Callable[[Step[C, E]], object]) -> Self:
        return replace(self, actions=(*self.actions, in_transaction(fn)))

    def tell(self, to: Callable[[Step[C, E]], Receivers], event: Callable[[Step[C, E]], Event | None]) -> Self:
        return replace(self, actions=(*self.actions, tell(to, event)))


class typed(Generic[C]):
    """The transitions and actions for one context class, so that a type checker knows `step.context` in lambdas."""

    def __init__(self, context: type[C]) -> None:
        """Only a type checker needs the class."""

    def on(self, event: type[Fired], *targets: str, internal: bool = False) -> Transition[Fired, C]:
        return Transition("on", event, targets, internal)

    def always(self, *targets: str, internal: bool = False) -> Transition[Any, C]:
        return Transition("always", None, targets, internal)

    def done(self, state: str, *targets: str, internal: bool = False) -> Transition[Any, C]:
        return Transition("done", state, targets, internal)

    def after(self, delay: Delay[C], *targets: str, internal: bool = False, since: int = 1) -> Transition[Timeout, C]:
        return Transition("after", delay, targets, internal, since=since)

    def assign(self, fn: Callable[[Step[C]], Fields]) -> Action:
        return Action("assign", fn)

    def emit(self, fn: Callable[[Step[C]], Intents]) -> Action:
        return Action("emit", fn)

    def raise_event(self, fn: Callable[[Step[C]], Event | None]) -> Action:
        return Action("raise_event", fn)

    def in_transaction(self, fn: Callable[[Step[C]], object]) -> Action:
        return Action("in_transaction", fn)

    def tell(self, to: Callable[[Step[C]], Receivers], event: Callable[[Step[C]], Event | None]) -> Action:
        return Action("tell", event, to)


_any: typed[Any] = typed(Context)
on = _any.on
always = _any.always
done = _any.done
after = _any.after
assign = _any.assign
emit = _any.emit
raise_event = _any.raise_event
in_transaction = _any.in_transaction
tell = _any.tell
