"""`spawn`, which gives a state children, and what a fold says about the other instances that it involves."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from motive_django.chart.definition.actors import Ref
from motive_django.chart.definition.snapshot import Snapshot
from motive_django.chart.definition.values import Event

MAX_CHILDREN = 10_000  # that one step starts, with their own children


@dataclass(frozen=True, eq=False)
class Spawn:
    chart: Any  # a chart's class, or its name
    each: Callable[[Any], Mapping[Any, Any]]
    done: Callable[[str, Snapshot[Any]], Event | None] | None
    all_done: type[Event] | None
    cancel: type[Event] | None

    @property
    def chart_name(self) -> str:
        return self.chart if isinstance(self.chart, str) else str(self.chart.name)


def spawn(
    chart: type | str,
    *,
    each: Callable[[Any], Mapping[Any, Any]],
    cancel: type[Event] | None,
    done: Callable[[str, Snapshot[Any]], Event | None] | None = None,
    all_done: type[Event] | None = None,
) -> Spawn:
    """Start one child for each key that `each` gives, with that key's context, when the state is entered."""
    return Spawn(chart, each, done, all_done, cancel)


class NewChild(NamedTuple):
    """A child that a step starts."""

    chart: str
    key: str
    ref: Ref
    context: Mapping[str, Any]


class KnownChild(NamedTuple):
    """A child that an earlier step started."""

    chart: str
    key: str
    ref: Ref
    done: bool


class Told(NamedTuple):
    """An event that a step tells another instance."""

    to: Ref
    event: Event
