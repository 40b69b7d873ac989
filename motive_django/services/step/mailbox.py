"""Applying messages: enqueued events, timers and the outcomes of activities."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from datetime import datetime, timedelta

from django.db import transaction

from motive_django.chart.compiler import Machine
from motive_django.chart.compiler.lint import may_take_later
from motive_django.chart.definition import SYSTEM, Actor, Event, handlers
from motive_django.chart.errors import CODES, ChartError, Refused
from motive_django.services.step import access, locking, quarantine, reporting
from motive_django.services.step.commit import Write, prepare, save, store_upgrade
from motive_django.services.step.locking import OUTAGES, LoadedInstance
from motive_django.services.step.requests import Request
from motive_django.stores import Head, failures, instances, messages, snapshot_store, sql
from motive_django.stores.messages import MessageRow

ATTEMPTS = 5  # about half a minute: a fold is pure, so what fails this often needs a person
MAX_BLOCKED = timedelta(hours=1)  # by an outage, a lock or a hold, which cost no attempt
TURNED_DOWN = ("no-transition", "guard-failed", "forbidden")
BAD_INPUT = ("malformed", "invalid-event", "invalid-input", "invalid-context", "too-large", "effect-bound")
HOLDS = ("effect-in-progress", "parked", "quarantined", "version-mismatch")  # of an instance that an action calls
MAX_TIMERS = 1000  # that one call applies first; this ends a chart whose timers set each other off with no delay
TOGETHER = 100  # messages in one transaction
TOGETHER_SECONDS = 0.05  # for folding them, since their instances are locked meanwhile


@contextmanager
def lock_for_write(machine: Machine, key: access.Key, actor: Actor) -> Iterator[LoadedInstance]:
    """Lock an instance for a caller, after its due timers and the messages that are ahead of them."""
    try:
        timers = 0
        while True:
            # What comes first has its own transaction, so that it stands even if the caller is then refused.
            with locking.atomic():
                instance = locking.lock(machine, key, actor)
                if instance.head.quarantined:
                    quarantine.set_reason(instance, *quarantine.diagnose(instance))
                if instance.park_if_subject_changed():
                    continue
                first, due = instance.head.mail_due, instance.head.timer_due
                if first and due and due <= instance.head.now and timers < MAX_TIMERS:
                    timers += first >= due
                    if (first < due and _apply_plain([instance], until=due)[0]) or apply_next(instance):
                        continue
                yield instance
                return
    except Refused as refusal:
        if refusal.code == "draft-unreadable":
            quarantine.review(machine, key)
        raise


def apply_together(machine: Machine, numbers: Sequence[int]) -> tuple[int, set[int]]:
    """Apply the plain messages of many instances at once. Gives how many, and the instances that need `apply_next`."""
    if machine.chart.subject or not numbers:  # each subject's row must be locked before its head
        return 0, set(numbers)
    try:
        with locking.atomic():
            heads = snapshot_store().read_many(instances.lock_free(numbers))
            reporting.crash_point("after_lock")
            return _apply_plain([LoadedInstance(machine, head) for head in heads if head.chart == machine.name])
    except Exception:
        return 0, set(numbers)  # one at a time, the instance that is at fault is found


def _apply_plain(locked: list[LoadedInstance], until: datetime | None = None) -> tuple[int, set[int]]:
    able = [instance for instance in locked if _has_a_message_due(instance)]
    if not able:
        return 0, set()
    queued = messages.first_of_each([instance.head.number for instance in able], max(TOGETHER // len(able), 1))
    steps: list[tuple[MessageRow, Write]] = []
    left, deadline = set(), time.monotonic() + TOGETHER_SECONDS
    try:
        with transaction.atomic(using=sql.alias()):
            for instance in able:
                head = instance.head
                own = list(_plain_steps(copy(instance), queued[head.number], until or head.now, deadline))
                steps += own
                if not own:
                    left.add(head.number)
            if steps:
                _save(steps)
                messages.reschedule(*{write.head.number for _, write in steps})
    except Exception:
        return 0, {instance.head.number for instance in able}
    return len(steps), left


def _plain_steps(
    instance: LoadedInstance, queued: list[MessageRow], until: datetime, deadline: float
) -> Iterator[tuple[MessageRow, Write]]:
    """The steps of the first messages, for as long as nothing is wrong and none needs the one before it stored."""
    machine = instance.machine
    for message in queued:
        is_new_enough = instance.head.version == machine.version >= message.version
        if not (is_new_enough and message.due_at and message.due_at <= until) or message.has_failed:
            return
        try:
            event, timer = quarantine.read_message(machine, message)
            run = instance.run(Actor.from_key(message.actor))
            run.fire(event, timer)
            if run.writes or time.monotonic() > deadline:
                return
            write = prepare(instance, run, _request(message, event, run.actor), None, {})
        except (Refused, ChartError):
            return
        yield message, write
        if run.entered or run.left or run.reset or any(row.ordered for row in write.intents) or message is queued[-1]:
            return
        changed = {name: value for name, value in write.values.items() if name in Head._fields}
        instance.head, instance.content = instance.head._replace(**changed), write.snapshot


def _has_a_message_due(instance: LoadedInstance) -> bool:
    head = instance.head
    return bool(head.mail_due and head.mail_due <= head.now and not instance.hold and not head.quarantined)


def _request(message: MessageRow, event: Event, actor: Actor) -> Request:
    name, payload = (f"after:{message.state}", "{}") if message.kind == "timer" else (message.name, message.payload)
    return Request(name, actor, event, payload, id=message.request_id, digest=message.digest)


def _save(steps: Sequence[tuple[MessageRow, Write]]) -> None:
    """A message is deleted in the transaction of its step, so it takes effect exactly once."""
    messages.remove(*(message.number for message, _ in steps))
    trusted = [(w.head.ref, m.request_id) for m, w in steps if m.request_id and m.actor == SYSTEM.key]
    if len(trusted) == 1 or (trusted and failures.has_open(*{ref for ref, _ in trusted})):
        for ref, request_id in trusted:
            failures.close_dropped(ref, request_id)
    save([write for _, write in steps])


def apply_next(instance: LoadedInstance, *, lock_timeout: bool = False) -> bool:
    """Deal with the instance's first message, if it is due. After True the instance is out of date.

    With `lock_timeout`, the chart's own writes wait only briefly for a lock, since other messages wait meanwhile.
    """
    if not _has_a_message_due(instance):
        return False
    reason, why = quarantine.diagnose(instance)
    if reason:
        quarantine.set_reason(instance, reason, why)
        return True
    if instance.park_if_subject_changed():
        return True
    store_upgrade(instance)
    head, message = instance.head, messages.first(instance.head.number)
    if message and message.version > instance.machine.version:
        raise Refused("version-mismatch")
    if message and message.due_at and message.due_at <= head.now:
        _apply(instance, message, lock_timeout)
    messages.reschedule(head.number)
    return True


def retry_first(instance: LoadedInstance, error: Exception, *, blocked: bool) -> bool:
    """Put off the message whose whole transaction has failed, unless the instance has moved on since."""
    number = instance.head.number
    with suppress(Refused), locking.atomic():
        again, message = locking.lock(None, {"number": number}, mode="skip"), messages.first(number)
        if message and again.head.token == instance.head.token:
            _retry_later(again, message, error, blocked=blocked)
            messages.reschedule(number)
            return True
    return False


def _apply(instance: LoadedInstance, message: MessageRow, lock_timeout: bool) -> None:
    try:
        event, timer = quarantine.read_message(instance.machine, message)
    except Exception as error:
        quarantine.set_reason(instance, "message", error)
        return
    actor, plan = Actor.from_key(message.actor), None
    try:
        with transaction.atomic(using=sql.alias()):
            run = instance.run(actor)
            plan = run.select(event, timer)
            if plan.effect:
                raise Refused("effect-bound")
            run.take(plan)
            if run.writes and lock_timeout:
                # A row that is nearly always locked is got only by waiting in line for it.
                waited = instance.head.now - (message.blocked_since or instance.head.now)
                sql.limit_lock_waits(timedelta(seconds=1 if waited > timedelta(minutes=1) else 0.1))
            _save([(message, prepare(instance, run, _request(message, event, actor), None, {}))])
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
    """Once a transition is chosen, such a refusal can only come from another instance that an action has called."""
    own_code = refusal.code not in CODES
    if choosing and (own_code or refusal.code in TURNED_DOWN):
        return True
    return actor is not SYSTEM and (own_code or refusal.code in BAD_INPUT)


def _drop(instance: LoadedInstance, message: MessageRow, event: Event, refusal: Refused) -> None:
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


def _retry_later(instance: LoadedInstance, message: MessageRow, error: Exception, *, blocked: bool) -> None:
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


def add_message(instance: LoadedInstance, request: Request, due: datetime | None, state: str | None = None) -> None:
    """Write a message. With a `state` it is an activity's outcome; with no `due` it only takes its id."""
    head, kind = instance.head, "event" if state is None else "outcome"
    message = MessageRow(
        kind, instance.machine.version, request.name, request.payload if due else "", state, request.actor.key,
        request.id, request.digest, head.now, due,
    )  # fmt: skip
    messages.add([(head.number, message)])
    if request.id and not head.mailed:
        instance.mark(mailed=True)
    # Even if its times stay, the head is written: a REPEATABLE READ step that cannot see this message must fail.
    if due:
        messages.reschedule(head.number)
    if due and due <= head.now:
        reporting.wake_workers(reporting.MESSAGES)
