"""Handlers and activities: the project's functions that workers run, at least once."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

from typing_extensions import TypeVar

from motive_django.chart.definition.actors import Actor, Ref
from motive_django.chart.definition.effects import Call, Effect
from motive_django.chart.definition.functions import is_async, name_of, require_function, require_span, require_takes
from motive_django.chart.definition.values import Event, Intent
from motive_django.chart.errors import ChartError

Handled = TypeVar("Handled", bound=Intent)
R = TypeVar("R")
Delivers = Callable[[Handled, "Delivery"], R]

ATTEMPTS = 20  # with the back-off, about three days
TIMEOUT = timedelta(minutes=5)
PERIODS = {"s": timedelta(seconds=1), "m": timedelta(minutes=1), "h": timedelta(hours=1), "d": timedelta(days=1)}
FAILURE_FIELDS = ("reason", "error")


class Delivery(NamedTuple):
    """What a handler is given beside its intent. `key` is the same at every attempt."""

    key: str
    attempt: int
    chart: str
    ref: Ref
    id: str
    owner: Actor
    position: int
    request_id: str | None = None  # of the step that emitted the intent


class Rate(NamedTuple):
    starts: int
    period: timedelta


class Options(NamedTuple):
    """How workers run a handler or an activity."""

    attempts: int = ATTEMPTS
    timeout: timedelta = TIMEOUT
    queue: str | None = None
    limit: int | None = None
    rate: Rate | None = None
    is_async: bool = False


@dataclass(frozen=True, eq=False)
class Handler:
    fn: Callable[[Any, Delivery], object]
    intent: type[Intent]
    ordered: bool
    options: Options


@dataclass(frozen=True, eq=False)
class Activity:
    fn: Callable[[Call], Any]
    done: type[Event] | None
    failed: type[Event] | None
    options: Options

    def outbox_name(self, chart: str) -> str:
        return f"{unknown_activity(chart)}:{name_of(self.fn)}"


def unknown_activity(chart: str) -> str:
    """The name of rows that do not say which activity they are, such as those of a renamed function."""
    return f"activity:{chart}"


registered: dict[str, Handler] = {}
displaced: list[Handler] = []  # handlers whose intent name another one took: a check error
watchers: list[Callable[[Handler], None]] = []  # told of each handler as it is registered


def handler(
    intent: type[Handled],
    *,
    attempts: int = ATTEMPTS,
    timeout: timedelta = TIMEOUT,
    queue: str | None = None,
    ordered: bool = False,
    limit: int | None = None,
    rate: str | None = None,
) -> Callable[[Delivers[Handled, R]], Delivers[Any, R]]:  # Any, so that one function can handle several intents
    """Register the function that delivers an intent, at least once."""
    if not (isinstance(intent, type) and issubclass(intent, Intent)):
        raise ChartError(f"@handler takes a subclass of motive.Intent, not {intent!r}. Write @handler(YourIntent).")

    def register(fn: Delivers[Handled, R]) -> Delivers[Any, R]:
        options = _options(fn, attempts, timeout, queue, limit, rate)
        require_takes(fn, "intent", "delivery")
        if not isinstance(ordered, bool):
            raise ChartError(f"{name_of(fn)}: ordered must be True or False, not {ordered!r}.")
        if earlier := registered.get(intent.stored_name):
            displaced.append(earlier)
        registered[intent.stored_name] = Handler(fn, intent, ordered, options)
        for watcher in watchers:
            watcher(registered[intent.stored_name])
        return fn

    return register


def activity(
    fn: Callable[[Call], Any],
    *,
    done: type[Event] | None = None,
    failed: type[Event] | None = None,
    attempts: int | None = None,
    timeout: timedelta = TIMEOUT,
    queue: str | None = None,
    limit: int | None = None,
    rate: str | None = None,
) -> Activity:
    """Work that a worker runs while a state is active. With `failed`, one error ends it by default."""
    if isinstance(fn, Effect):
        raise ChartError(
            f"{name_of(fn.fn)} is an @effect, which must run once, but an activity can run again after a crash. "
            f"Put it on a transition, as in after(timedelta(0), ...).effect({name_of(fn.fn)}, failed=YourEvent)."
        )
    if attempts is None:
        attempts = 1 if failed else ATTEMPTS
    return Activity(fn, done, failed, _options(fn, attempts, timeout, queue, limit, rate))


def _options(
    fn: object, attempts: int, timeout: timedelta, queue: str | None, limit: int | None, rate: str | None
) -> Options:
    require_function(fn)
    require_span(fn, timeout=timeout)
    _require_count(fn, "attempts", attempts)
    if limit is not None:
        _require_count(fn, "limit", limit)
    if queue is not None and not (isinstance(queue, str) and queue):
        raise ChartError(f"{name_of(fn)}: queue must be a queue's name, not {queue!r}.")
    return Options(attempts, timeout, queue, limit, None if rate is None else _parse_rate(fn, rate), is_async(fn))


def _require_count(fn: object, option: str, count: object) -> None:
    if type(count) is not int or count < 1:
        raise ChartError(f"{name_of(fn)}: {option} must be a whole number from 1, not {count!r}.")


def _parse_rate(fn: object, rate: str) -> Rate:
    parts = re.fullmatch(r"\s*([1-9][0-9]*)\s*/\s*([smhd])\s*", str(rate))
    if not parts:
        raise ChartError(f'{name_of(fn)}: rate must be a count for each s, m, h or d, such as "100/m", not {rate!r}.')
    return Rate(int(parts[1]), PERIODS[parts[2]])
