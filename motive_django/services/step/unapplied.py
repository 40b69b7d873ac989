"""What becomes of a message that cannot be applied: it is deferred, dropped, or tried again later."""

from contextlib import suppress
from datetime import datetime, timedelta

from motive_django.chart.compiler.lint import may_take_later
from motive_django.chart.definition import SYSTEM, Actor, handlers
from motive_django.chart.errors import CODES, Refused
from motive_django.services.step import locking
from motive_django.services.step.commit import offer_deferred
from motive_django.services.step.locking import OUTAGES, LoadedInstance, RowIsLocked
from motive_django.services.step.requests import Request
from motive_django.stores import messages
from motive_django.stores.host.memberships import RolesFailed
from motive_django.stores.messages import MessageRow

ATTEMPTS = 5  # about half a minute: a fold is pure, so what fails this often needs a person
MAX_BLOCKED = timedelta(hours=1)  # by an outage, a lock or a hold, which cost no attempt
TURNED_DOWN = ("no-transition", "guard-failed", "forbidden")
BAD_INPUT = ("malformed", "invalid-event", "invalid-input", "invalid-context", "too-large", "effect-bound")
HOLDS = ("effect-in-progress", "parked", "quarantined", "version-mismatch")  # of an instance that an action calls


def is_final(refusal: Refused, actor: Actor, *, choosing: bool) -> bool:
    """Whether to give up. Once a transition is chosen, a refusal may come from an instance that an action calls."""
    own_code = refusal.code not in CODES
    if choosing and (own_code or refusal.code in TURNED_DOWN):
        return True
    return actor is not SYSTEM and (own_code or refusal.code in BAD_INPUT)


def defer(instance: LoadedInstance, message: MessageRow) -> None:
    """Take a message out of the line until the state changes. If it was deferred before, the next such is offered."""
    messages.defer(message)
    if message.deferred_at:
        offer_deferred(instance.head, instance.config, message)
    elif not instance.head.deferring:
        instance.mark(deferring=True)


def record_drop(instance: LoadedInstance, message: MessageRow, request: Request, refusal: Refused) -> None:
    """A trusted event that may only have come too early, or that was deferred in vain, waits for an operator."""
    trusted, is_timer = message.actor == SYSTEM.key, message.kind == "timer"
    waits = (
        trusted and not is_timer and bool(message.deferred_at or may_take_later(instance.config, type(request.event)))
    )
    instance.record(
        "dropped", str(refusal), target=request.name, content=request.payload, open=waits,
        actor="" if trusted else message.actor, request_id=message.request_id, digest=message.digest,
    )  # fmt: skip


def is_blocked(error: Exception) -> bool:
    if isinstance(error, Refused):
        return error.code in HOLDS or isinstance(error, RowIsLocked)
    # SQLite also calls a mistake in a query an OperationalError.
    is_mistake = getattr(error.__cause__, "sqlite_errorname", None) == "SQLITE_ERROR"
    return isinstance(error, (*OUTAGES, RolesFailed)) and not is_mistake


def retry_later(instance: LoadedInstance, message: MessageRow, error: Exception, *, blocked: bool) -> None:
    now = instance.head.now
    if blocked:
        since: datetime | None = message.blocked_since or now
        waited = now - (message.blocked_since or now)
        attempts, give_up, is_worth_a_record = message.attempts, waited >= MAX_BLOCKED, not message.blocked_since
        pause = min(max(waited / 8, timedelta(seconds=1)), timedelta(seconds=30))
    else:
        attempts, since, is_worth_a_record = message.attempts + 1, None, True
        give_up, pause = attempts >= ATTEMPTS, handlers.backoff(attempts)
    messages.change(message.number, attempts=attempts, blocked_since=since, retry_at=now if give_up else now + pause)
    if give_up:
        instance.park("message", error, target=message.name)
    elif is_worth_a_record:
        instance.record("message-failed", error, target=message.name)


def retry_first(instance: LoadedInstance, error: Exception, *, blocked: bool) -> bool:
    """Put off the message whose whole transaction has failed, unless the instance has moved on since."""
    number = instance.head.number
    with suppress(Refused), locking.atomic():
        again, message = locking.lock(None, {"number": number}, mode="skip"), messages.first(number)
        if message and again.head.token == instance.head.token:
            retry_later(again, message, error, blocked=blocked)
            messages.reschedule(number)
            return True
    return False
