"""Code that touches the outside world: effects, handlers and activities."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction, signature
from random import Random
from typing import Any, Generic, NamedTuple, overload

from typing_extensions import TypeVar

from motive_django.chart.actors import Actor, Ref
from motive_django.chart.errors import ChartError
from motive_django.chart.values import Event, Intent

C = TypeVar("C", default=Any)
E = TypeVar("E", default=Any)
F = TypeVar("F", bound=Callable[..., object])

ATTEMPTS = 20  # with the back-off, about three days
TIMEOUT = timedelta(minutes=5)  # how long a living handler's lease is renewed
EFFECT_LEASE = timedelta(minutes=2)  # above the usual timeouts of a payment gateway's client
EFFECT_TIMEOUT = timedelta(minutes=15)  # and above those timeouts with all of that client's retries
FOREVER = timedelta(days=365_000)  # stands for longer spans, such as timedelta.max, which no date can be moved by
FAILURE_FIELDS = ("reason", "error")


@dataclass(frozen=True)
class Call(Generic[C, E]):
    """What an effect or an activity is given. `key` is the same at every attempt."""

    key: str
    ref: Ref
    id: str
    owner: Actor
    actor: Actor
    context: C
    event: E
    attempt: int


class Delivery(NamedTuple):
    """What a handler is given beside its intent. `key` is the same at every attempt."""

    key: str
    attempt: int
    chart: str
    ref: Ref
    id: str
    owner: Actor
    position: int


@dataclass(frozen=True)
class Effect:
    fn: Callable[[Any], Any]
    idempotent_for: timedelta | None = None
    lease: timedelta = EFFECT_LEASE
    reconcile: Callable[[Any], Any] | None = None
    timeout: timedelta = EFFECT_TIMEOUT

    def __post_init__(self) -> None:
        require_plain(self.fn)
        if self.reconcile:
            require_plain(self.reconcile)
        _require_span(self.fn, lease=self.lease, timeout=self.timeout)
        if self.idempotent_for is not None:
            _require_span(self.fn, idempotent_for=self.idempotent_for)

    @property
    def longest_run(self) -> timedelta:
        """How long an attempt that has not returned may still be running."""
        return min(max(self.timeout, self.lease), FOREVER)

    def __call__(self, call: Any) -> Any:
        return self.fn(call)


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


handlers: dict[str, Handler] = {}
displaced: list[Handler] = []  # handlers whose intent name another one took: a check error
watchers: list[Callable[[Handler], None]] = []  # told of each handler as it is registered


@overload
def effect(fn: Callable[[Any], Any], /) -> Effect: ...
@overload
def effect(
    *,
    idempotent_for: timedelta | None = None,
    lease: timedelta = EFFECT_LEASE,
    reconcile: Callable[[Any], Any] | None = None,
    timeout: timedelta = EFFECT_TIMEOUT,
) -> Callable[[Callable[[Any], Any]], Effect]: ...
def effect(fn: Callable[[Any], Any] | None = None, /, **options: Any) -> Any:
    """Declare a function that runs once, between a send's claim and its commit."""
    return Effect(fn, **options) if fn else lambda fn: Effect(fn, **options)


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
        if earlier := handlers.get(intent.stored_name):
            displaced.append(earlier)
        handlers[intent.stored_name] = Handler(fn, intent, attempts, timeout, queue, ordered)
        for watcher in watchers:
            watcher(handlers[intent.stored_name])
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


def name_of(fn: object) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__))


def has_parameter(fn: Any, argument: str) -> bool:
    """Whether a function has a parameter of this name, after its first."""
    return argument in list(signature(fn).parameters)[1:]


def require_plain(fn: object) -> None:
    # A coroutine would be made and never awaited: a guard would pass, and a handler do nothing.
    if not callable(fn):
        raise ChartError(f"Expected a function, not {fn!r}. Wrap the value in a lambda.")
    if iscoroutinefunction(fn) or iscoroutinefunction(type(fn).__call__) or isasyncgenfunction(fn):
        raise ChartError(f"{name_of(fn)} is async. Wrap it in a plain function, with async_to_sync.")


def require_takes(fn: Any, *arguments: str) -> None:
    """Found only when it is called, this mistake would park an instance, or be retried for days."""
    wanted = ", ".join(arguments)
    if isinstance(fn, type) and issubclass(fn, Event | Intent):
        raise ChartError(f"Expected a function, not a class. Write lambda {wanted}: {fn.__name__}(...).")
    try:
        signature(fn, follow_wrapped=False).bind(*arguments)
    except TypeError:
        raise ChartError(f"{name_of(fn)} must take ({wanted}).") from None
    except ValueError:
        pass  # some built-in functions do not tell


def _require_job(fn: object, attempts: object, timeout: object) -> None:
    require_plain(fn)
    _require_span(fn, timeout=timeout)
    if isgeneratorfunction(fn):
        raise ChartError(f"{name_of(fn)} is a generator, so its body would never run. Remove the yield.")
    if type(attempts) is not int or attempts < 1:
        raise ChartError(f"{name_of(fn)}: attempts must be a whole number from 1, not {attempts!r}.")


def _require_span(fn: object, **spans: object) -> None:
    for option, span in spans.items():
        if not isinstance(span, timedelta) or span <= timedelta(0):
            raise ChartError(f"{name_of(fn)}: {option} must be a positive timedelta, not {span!r}.")


def activity_lane(chart: str) -> str:
    """The name that a chart's activities have in the outbox."""
    return f"activity:{chart}"


def queue_of(name: str) -> str | None:
    return handlers[name].queue if name in handlers else None


def backoff(attempt: int, seed: str | None = None) -> timedelta:
    """From 2 seconds, doubling up to 12 hours. The jitter keeps the victims of one outage apart."""
    return timedelta(seconds=min(2 ** min(attempt, 16), 12 * 3600) * Random(seed).uniform(0.75, 1.25))
