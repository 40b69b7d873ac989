"""Applying messages: enqueued events, timers and the outcomes of activities."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.db import IntegrityError, transaction

from motive_django.chart import registry
from motive_django.chart.compiler import Machine
from motive_django.chart.compiler.lint import may_take_later
from motive_django.chart.definition import SYSTEM, Actor, Event, handlers
from motive_django.chart.errors import CODES, Refused
from motive_django.services.step import access, locking, quarantine, reporting
from motive_django.services.step.commit import commit, store_upgrade
from motive_django.services.step.locking import OUTAGES, LoadedInstance
from motive_django.services.step.reporting import log
from motive_django.services.step.requests import Request
from motive_django.stores import failures, messages, sql

ATTEMPTS = 5  # about half a minute: a fold is pure, so what fails this often needs a person
PAGE = 50  # instances in one round, each of which gets one message, so that none holds up the others
RETRY_UNOPENED = timedelta(seconds=1)  # for an instance that could not even be opened
MAX_BLOCKED = timedelta(hours=1)  # for an outage, a lock or a hold, which cost no attempt
VERDICTS = ("no-transition", "guard-failed", "forbidden")
BAD_INPUT = ("malformed", "invalid-event", "invalid-input", "invalid-context", "too-large", "effect-bound")
HOLDS = ("effect-in-progress", "parked", "quarantined", "version-mismatch")  # of an instance that an action calls

MAX_CATCH_UP = 1000  # ends a chart whose timers re-arm each other with no delay


def apply_due(stop: Callable[[], bool]) -> int:
    """Apply the first message of some instances whose mail is ready. Gives how many were dealt with."""
    count = 0
    for number, chart in messages.ready(registry.versions(), PAGE):
        if stop():
            break
        try:
            count += _apply_one(registry.find(chart), number)
        except Exception as error:
            if isinstance(error, Refused) and error.code in ("not-found", "version-mismatch"):
                continue  # another process has it, or has just upgraded it
            # If the database itself is the trouble, this raises and ends the round.
            messages.postpone(number, RETRY_UNOPENED)
            log.exception("Could not open the mailbox of a %s instance, number %s.", chart, number)
    return count


def _apply_one(machine: Machine | None, number: int) -> bool:
    instance = None
    try:
        with locking.atomic():
            instance = locking.lock(machine, {"number": number}, mode="skip")
            return apply_next(instance)
    except Refused:
        raise
    except Exception as error:
        # Only a foreign key, which SQLite checks at the commit, is the message's own fault. The rest are outages.
        with locking.atomic():
            again, message = locking.lock(machine, {"number": number}, mode="skip"), messages.first(number)
            if not (instance and message and again.head.token == instance.head.token):
                raise
            _retry_later(again, message, error, blocked=not isinstance(error, IntegrityError))
            messages.reschedule(number)
        return True


def apply_next(instance: LoadedInstance) -> bool:
    """Deal with the instance's first message, if it is ready. After True the instance is out of date."""
    head = instance.head
    if not head.mail_due or head.mail_due > head.now or instance.hold or head.quarantined:
        return False
    reason, why = quarantine.diagnose(instance)
    if reason:
        quarantine.set_reason(instance, reason, why)
        return True
    if instance.park_if_subject_changed():
        return True
    store_upgrade(instance)
    message = messages.first(head.number)
    if message and message.version > instance.machine.version:
        raise Refused("version-mismatch")
    if message and message.due_at and message.due_at <= head.now:
        _apply(instance, message)
    messages.reschedule(head.number)
    return True


def _apply(instance: LoadedInstance, message: messages.MessageRow) -> None:
    try:
        event, timer = quarantine.read_message(instance.machine, message)
    except Exception as error:
        quarantine.set_reason(instance, "message", error)
        return
    actor, plan = Actor.from_key(message.actor), None
    name, payload = (f"after:{message.state}", "{}") if timer else (message.name, message.payload)
    try:
        with transaction.atomic(using=sql.alias()):
            messages.remove(message.number)
            run = instance.run(actor)
            plan = run.select(event, timer)
            if plan.effect:
                raise Refused("effect-bound")
            run.take(plan)
            commit(instance, run, Request(name, actor, event, payload, id=message.request_id, digest=message.digest))
            if run.writes:
                sql.check_constraints()
    except Exception as error:
        # A database error that leaves the transaction usable, such as a timeout, is this message's own.
        if sql.connection().needs_rollback:
            raise
        if isinstance(error, Refused) and _is_final(error, actor, choosing=plan is None):
            _drop(instance, message, event, error)
        else:
            _retry_later(instance, message, error, blocked=_is_blocked(error))


def _is_final(refusal: Refused, actor: Actor, *, choosing: bool) -> bool:
    """Once a transition is chosen, a verdict can only be that of another instance, which an action has called."""
    own_code = refusal.code not in CODES
    if choosing and (own_code or refusal.code in VERDICTS):
        return True
    return actor is not SYSTEM and (own_code or refusal.code in BAD_INPUT)


def _drop(instance: LoadedInstance, message: messages.MessageRow, event: Event, refusal: Refused) -> None:
    """Like a refused call, it frees its request id. An event that may only have come early waits for an operator."""
    messages.remove(message.number)
    config = instance.machine.config(instance.snapshot.state, instance.snapshot.memory)
    trusted = message.actor == SYSTEM.key
    waits = trusted and message.kind != "timer" and may_take_later(config, type(event))
    if message.request_id and trusted:
        failures.close_dropped(instance.head.ref, message.request_id)  # one record for all its redeliveries
    instance.record(
        "dropped", str(refusal), target=message.name, content=message.payload, open=waits,
        actor="" if trusted else message.actor, request_id=message.request_id, digest=message.digest,
    )  # fmt: skip


def _is_blocked(error: Exception) -> bool:
    if isinstance(error, Refused):
        return error.code in HOLDS
    # SQLite also calls a mistake in a query an OperationalError.
    return isinstance(error, OUTAGES) and getattr(error.__cause__, "sqlite_errorname", None) != "SQLITE_ERROR"


def _retry_later(instance: LoadedInstance, message: messages.MessageRow, error: Exception, *, blocked: bool) -> None:
    now = instance.head.now
    if blocked:
        since: datetime | None = message.blocked_since or now
        waited = now - (message.blocked_since or now)
        attempts, give_up, is_news = message.attempts, waited >= MAX_BLOCKED, not message.blocked_since
        pause = min(max(waited / 8, timedelta(seconds=1)), timedelta(seconds=30))
    else:
        attempts, since, is_news = message.attempts + 1, None, True
        give_up, pause = attempts >= ATTEMPTS, handlers.backoff(attempts)
    messages.change(message.number, attempts=attempts, blocked_since=since, retry_at=now if give_up else now + pause)
    if give_up:
        instance.park("message", error, target=message.name)
    elif is_news:
        instance.record("message-failed", error, target=message.name)


@contextmanager
def lock_for_write(machine: Machine, key: access.Key, actor: Actor) -> Iterator[LoadedInstance]:
    try:
        for left in range(MAX_CATCH_UP, -1, -1):
            # Each timer, or a parking, has its own transaction, so that it stands even if the caller is then refused.
            with locking.atomic():
                instance = locking.lock(machine, key, actor)
                if instance.head.quarantined:
                    quarantine.set_reason(instance, *quarantine.diagnose(instance))
                if left and instance.park_if_subject_changed():
                    continue
                due = instance.head.timer_due
                if not (due and due <= instance.head.now and left and apply_next(instance)):
                    yield instance
                    return
    except Refused as refusal:
        if refusal.code == "draft-unreadable":
            quarantine.review(machine, key)
        raise


def add_message(instance: LoadedInstance, request: Request, due: datetime | None, state: str | None = None) -> None:
    """Write a message. With a `state` it is an activity's outcome; with no `due` it only takes its id."""
    head, kind = instance.head, "event" if state is None else "outcome"
    message = messages.MessageRow(
        kind, instance.machine.version, request.name, request.payload if due else "", state, request.actor.key,
        request.id, request.digest, head.now, due,
    )  # fmt: skip
    messages.add(head.number, [message])
    if request.id and not head.mailed:
        instance.mark(mailed=True)
    # Even if its times stay, the head is written: a REPEATABLE READ step that cannot see this message must fail.
    if due:
        messages.reschedule(head.number)
    if due and due <= head.now:
        reporting.wake_workers({None})
