"""The functions that declare transitions and actions: `on`, `after`, `assign`, `emit` and the others."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

from motive_django.chart.definition.actors import Ref
from motive_django.chart.definition.effects import Effect
from motive_django.chart.definition.step import Step
from motive_django.chart.definition.values import Event, Intent, Timeout

E = TypeVar("E")
Fired = TypeVar("Fired", bound=Event)
Fields = Mapping[str, Any] | None
Intents = Intent | Iterable[Intent] | None
Receivers = Ref | Iterable[Ref] | Mapping[str, Ref] | None
Delay = timedelta | Callable[[Step], timedelta | datetime]


class Action(NamedTuple):
    kind: Literal["assign", "emit", "raise_event", "in_transaction", "tell"]
    fn: Callable[[Step], Any]
    to: Callable[[Step], Receivers] | None = None


class Condition(NamedTuple):
    kind: Literal["when", "allow", "validate"]
    fn: Callable[[Step], Any]
    because: object = None


def assign(fn: Callable[[Step], Fields]) -> Action:
    return Action("assign", fn)


def emit(fn: Callable[[Step], Intents]) -> Action:
    return Action("emit", fn)


def raise_event(fn: Callable[[Step], Event | None]) -> Action:
    return Action("raise_event", fn)


def in_transaction(fn: Callable[[Step], object]) -> Action:
    return Action("in_transaction", fn)


def tell(to: Callable[[Step], Receivers], event: Callable[[Step], Event | None]) -> Action:
    return Action("tell", event, to)


@dataclass(frozen=True)
class Transition(Generic[E]):
    """Each method gives a new transition, so a half-built one can be shared."""

    kind: Literal["on", "always", "done", "after"]
    trigger: Any
    targets: tuple[str, ...]
    internal: bool
    conditions: tuple[Condition, ...] = ()
    actions: tuple[Action, ...] = ()
    effects: tuple[Effect, ...] = ()
    since: int = 1  # the version of the chart in which a timer is new

    def when(self, guard: Callable[[Step[Any, E]], object], because: object = None) -> Self:
        return replace(self, conditions=(*self.conditions, Condition("when", guard, because)))

    def allow(self, rule: Callable[[Step[Any, E]], object], because: object = None) -> Self:
        return replace(self, conditions=(*self.conditions, Condition("allow", rule, because)))

    def validate(self, fn: Callable[[Step[Any, E]], Fields]) -> Self:
        return replace(self, conditions=(*self.conditions, Condition("validate", fn)))

    def effect(self, fn: Callable[[Any], Any], *, failed: type[Event] | None = None) -> Self:
        effect = replace(fn if isinstance(fn, Effect) else Effect(fn), failed=failed)
        return replace(self, effects=(*self.effects, effect))

    def assign(self, fn: Callable[[Step[Any, E]], Fields]) -> Self:
        return replace(self, actions=(*self.actions, assign(fn)))

    def emit(self, fn: Callable[[Step[Any, E]], Intents]) -> Self:
        return replace(self, actions=(*self.actions, emit(fn)))

    def raise_event(self, fn: Callable[[Step[Any, E]], Event | None]) -> Self:
        return replace(self, actions=(*self.actions, raise_event(fn)))

    def in_transaction(self, fn: Callable[[Step[Any, E]], object]) -> Self:
        return replace(self, actions=(*self.actions, in_transaction(fn)))

    def tell(self, to: Callable[[Step[Any, E]], Receivers], event: Callable[[Step[Any, E]], Event | None]) -> Self:
        return replace(self, actions=(*self.actions, tell(to, event)))


def on(event: type[Fired], *targets: str, internal: bool = False) -> Transition[Fired]:
    return Transition("on", event, targets, internal)


def always(*targets: str, internal: bool = False) -> Transition[Any]:
    return Transition("always", None, targets, internal)


def done(state: str, *targets: str, internal: bool = False) -> Transition[Any]:
    return Transition("done", state, targets, internal)


def after(delay: Delay, *targets: str, internal: bool = False, since: int = 1) -> Transition[Timeout]:
    return Transition("after", delay, targets, internal, since=since)
