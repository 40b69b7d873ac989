"""Code that touches the outside world: effects, handlers and activities."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from inspect import isgeneratorfunction
from random import Random
from typing import Any, NamedTuple

from typing_extensions import TypeVar

from motive_django.chart.definition.actors import Actor, Ref
from motive_django.chart.definition.effects import Call
from motive_django.chart.definition.functions import name_of, require_plain, require_span, require_takes
from motive_django.chart.definition.values import Event, Intent
from motive_django.chart.errors import ChartError

F = TypeVar("F", bound=Callable[..., object])

ATTEMPTS = 20  # with the back-off, about three days
TIMEOUT = timedelta(minutes=5)  # how long a living handler's lease is renewed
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


@dataclass(frozen=True, eq=False)
class Handler:
    fn: Callable[[Any, Delivery], object]
    intent: type[Intent]
    attempts: int
    timeout: timedelta
    queue: str | None
    ordered: bool


@dataclass(frozen=True, eq=False)
class Activity:
    fn: Callable[[Call], Any]
    done: type[Event] | None
    failed: type[Event] | None
    attempts: int
    timeout: timedelta


registered: dict[str, Handler] = {}
displaced: list[Handler] = []  # handlers whose intent name another one took: a check error
watchers: list[Callable[[Handler], None]] = []  # told of each handler as it is registered


def handler(
    intent: type[Intent],
    *,
    attempts: int = ATTEMPTS,
    timeout: timedelta = TIMEOUT,
    queue: str | None = None,
    ordered: bool = False,
) -> Callable[[F], F]:
    """Register the function that delivers an intent, at least once."""
    if not (isinstance(intent, type) and issubclass(intent, Intent)):
        raise ChartError(f"@handler takes a subclass of motive.Intent, not {intent!r}. Write @handler(YourIntent).")

    def register(fn: F) -> F:
        _require_job(fn, attempts, timeout)
        if not (queue is None or (queue and isinstance(queue, str))):
            raise ChartError(f"{name_of(fn)}: queue must be a queue's name, not {queue!r}.")
        require_takes(fn, "intent", "delivery")
        if earlier := registered.get(intent.stored_name):
            displaced.append(earlier)
        registered[intent.stored_name] = Handler(fn, intent, attempts, timeout, queue, ordered)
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
) -> Activity:
    """Work that a worker runs while a state is active. With `failed`, one error ends it by default."""
    if attempts is None:
        attempts = 1 if failed else ATTEMPTS
    _require_job(fn, attempts, timeout)
    return Activity(fn, done, failed, attempts, timeout)


def _require_job(fn: object, attempts: object, timeout: object) -> None:
    require_plain(fn)
    require_span(fn, timeout=timeout)
    if isgeneratorfunction(fn):
        raise ChartError(f"{name_of(fn)} is a generator, so its body would never run. Remove the yield.")
    if type(attempts) is not int or attempts < 1:
        raise ChartError(f"{name_of(fn)}: attempts must be a whole number from 1, not {attempts!r}.")


def activity_lane(chart: str) -> str:
    """The name that a chart's activities have in the outbox."""
    return f"activity:{chart}"


def backoff(attempt: int, seed: str | None = None) -> timedelta:
    """From 2 seconds, doubling up to 12 hours. The jitter keeps the victims of one outage apart."""
    return timedelta(seconds=min(2 ** min(attempt, 16), 12 * 3600) * Random(seed).uniform(0.75, 1.25))
