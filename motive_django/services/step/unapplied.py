"""What becomes of a message that cannot be applied: it is deferred, dropped, or tried again later."""

from contextlib import suppress
from datetime import datetime, timedelta

from motive_django.chart.compiler.reachability import may_take_later
from motive_django.chart.definition import SYSTEM, Actor
from motive_django.chart.errors import CODES, Refused
from motive_django.services.step import effect_loops, family, locking, retries
from motive_django.services.step.commit import offer_deferred
from motive_django.services.step.holds import Parked
from motive_django.services.step.loaded import LoadedInstance
from motive_django.services.step.outages import OUTAGES, RowIsLocked
from motive_django.services.step.requests import Request
from motive_django.stores import failures, messages, sql
from motive_django.stores.failures import FailureKind
from motive_django.stores.host.memberships import RolesFailed
from motive_django.stores.messages import MessageRow
from motive_django.stores.queries import trouble

ATTEMPTS = 5  # about half a minute: a fold is pure, so what fails this often needs a person
MAX_BLOCKED = timedelta(hours=1)  # by an outage, a lock or a hold, which cost no attempt
TURNED_DOWN = ("no-transition", "guard-failed", "forbidden")
BAD_INPUT = ("malformed", "invalid-event", "invalid-input", "invalid-context", "too-large", "effect-bound")
HOLDS = ("effect-in-progress", "parked", "quarantined")  # of an instance that an action calls
QUICK_TRIES = 3  # effects that may fail in a day before the next one waits, so that a chart can try other cards
MAX_TRIES = 15  # with the back-off, a little over two hours; then the instance is parked
AT_ONCE = timedelta(seconds=1)  # less than any back-off, so that a message is put off only once


def should_drop(refusal: Refused, actor: Actor, *, choosing: bool) -> bool:
    """Whether trying again would be of no use.

    `choosing` means that no transition was chosen yet. A later refusal may be that of an instance that an action calls.
    """
    custom_code = refusal.code not in CODES
    if choosing and (custom_code or refusal.code in TURNED_DOWN):
        return True
    return actor is not SYSTEM and (custom_code or refusal.code in BAD_INPUT)


def defer(instance: LoadedInstance, message: MessageRow) -> None:
    """Take a message out of the line until the state changes. If it was deferred before, the next such is offered."""
    messages.defer(message)
    if message.deferred_at:
        offer_deferred(instance.head, instance.config, message)
    else:
        instance.note_deferred_message()


def record_drop(instance: LoadedInstance, message: MessageRow, request: Request, refusal: Refused) -> None:
    trusted = message.actor == SYSTEM.key
    waits = trusted and _needs_an_operator(instance, message, type(request.event))
    instance.record(
        FailureKind.DROPPED, str(refusal), target=request.name, content=request.payload, open=waits,
        actor="" if trusted else message.actor, request_id=message.request_id, digest=message.digest,
    )  # fmt: skip


def _needs_an_operator(instance: LoadedInstance, message: MessageRow, event: type) -> bool:
    if message.kind == "timer":
        return False
    # A request id marks news from outside, such as a payment. Its sender has been answered, and will not repeat it.
    if message.deferred_at or (message.kind == "event" and message.request_id):
        return True
    return may_take_later(instance.config, event) or family.is_cancel(instance.head, event)


def back_off_effect(instance: LoadedInstance, message: MessageRow) -> bool:
    """Slow down, or park, a chart that answers each effect with a new one. False means go ahead."""
    now = instance.head.now
    delay = (message.due_at or now) - message.created_at
    if delay >= AT_ONCE:
        return False
    if effect_loops.is_looping(instance, message):
        why = f"It has run {effect_loops.MAX_EFFECTS} effects in a row for the same causes, and asks for the next."
        _park_before(instance, message, why)
        return True
    if message.kind not in ("timer", "failed", "outcome"):
        return False
    failed_at = _recent_failures(instance.head.ref, now)
    if len(failed_at) < QUICK_TRIES or message.created_at - failed_at[0] > timedelta(minutes=1):
        return False
    if len(failed_at) < MAX_TRIES:
        messages.change(message.number, due_at=now + retries.backoff(len(failed_at) - QUICK_TRIES + 1))
    else:
        why = f"Its effects have failed {len(failed_at)} times in a day, and the chart tries again with no delay."
        _park_before(instance, message, why)
    return True


def _park_before(instance: LoadedInstance, message: MessageRow, why: str) -> None:
    """The message counts as failed, so that an operator can retry or skip it."""
    messages.change(message.number, attempts=ATTEMPTS, retry_at=instance.head.now)
    instance.park(Parked.MESSAGE, why, target=message.name)


def _recent_failures(ref: str, now: datetime) -> list[datetime]:
    """When its effects failed in the last day, latest first. An operator who lets it go on starts the count anew."""
    failed_at = failures.effects_failed_since(ref, now - timedelta(days=1))
    parked_at = trouble.last_parked_at(ref) if len(failed_at) >= QUICK_TRIES else None
    return [moment for moment in failed_at if parked_at is None or moment > parked_at]


def wait_longer_if_starved(message: MessageRow, now: datetime) -> None:
    """A worker waits only briefly for a lock, so it would never get a row that is nearly always locked."""
    if message.blocked_since and now - message.blocked_since > timedelta(minutes=1):
        sql.limit_lock_waits(timedelta(seconds=1))


def is_blocked(error: Exception) -> bool:
    """Whether the cause is an outage, a lock or a hold, and not the message."""
    if isinstance(error, Refused):
        return error.code in HOLDS or isinstance(error, RowIsLocked)
    # SQLite also calls a mistake in a query an OperationalError.
    is_mistake = getattr(error.__cause__, "sqlite_errorname", None) == "SQLITE_ERROR"
    return isinstance(error, (*OUTAGES, RolesFailed)) and not is_mistake


def retry_later(instance: LoadedInstance, message: MessageRow, error: Exception, *, blocked: bool) -> None:
    now = instance.head.now
    if blocked:
        since = message.blocked_since or now
        waited = now - since
        attempts = message.attempts
        give_up = waited >= MAX_BLOCKED
        pause = min(max(waited / 8, timedelta(seconds=1)), timedelta(seconds=30))
    else:
        since = None
        attempts = message.attempts + 1
        give_up = attempts >= ATTEMPTS
        pause = retries.backoff(attempts)
    messages.change(message.number, attempts=attempts, blocked_since=since, retry_at=now if give_up else now + pause)
    if give_up:
        instance.park(Parked.MESSAGE, error, target=message.name)
    elif not (blocked and message.blocked_since):  # one record stands for a whole outage
        instance.record(FailureKind.MESSAGE_FAILED, error, target=message.name)


def retry_first(instance: LoadedInstance, error: Exception, *, blocked: bool) -> bool:
    """Put off the message whose whole transaction has failed, unless the instance has moved on since."""
    number = instance.head.number
    with suppress(Refused), sql.unless_locked():
        again = locking.lock(None, {"number": number}, mode="skip")
        message = messages.first(number)
        if message and again.head.token == instance.head.token:
            retry_later(again, message, error, blocked=blocked)
            messages.reschedule(number)
            return True
    return False
