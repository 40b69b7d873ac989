"""Applying messages: queued and told events, timers, the outcomes of activities, and the news of children."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from datetime import datetime, timedelta
from itertools import groupby
from secrets import token_hex
from typing import NamedTuple

from django.db import transaction

from motive_django.chart.compiler import Edge, Machine
from motive_django.chart.compiler.lint import may_take_later
from motive_django.chart.definition import SYSTEM, Actor, handlers
from motive_django.chart.errors import CODES, ChartError, Refused
from motive_django.chart.fold.run import Run
from motive_django.services.step import access, family, locking, quarantine, reporting, requests
from motive_django.services.step.commit import Write, offer_deferred, prepare, save, store_upgrade
from motive_django.services.step.locking import OUTAGES, LoadedInstance, RowIsLocked
from motive_django.services.step.requests import Request
from motive_django.services.step.state_rows import TIMER
from motive_django.stores import Head, IntentRow, failures, instances, messages, outbox, snapshot_store, sql
from motive_django.stores.children import Awaited
from motive_django.stores.messages import MessageRow

ATTEMPTS = 5  # about half a minute: a fold is pure, so what fails this often needs a person
MAX_BLOCKED = timedelta(hours=1)  # by an outage, a lock or a hold, which cost no attempt
TURNED_DOWN = ("no-transition", "guard-failed", "forbidden")
BAD_INPUT = ("malformed", "invalid-event", "invalid-input", "invalid-context", "too-large", "effect-bound")
HOLDS = ("effect-in-progress", "parked", "quarantined", "version-mismatch")  # of an instance that an action calls
MAX_TIMERS = 1000  # that one call applies first; this ends a chart whose timers set each other off with no delay
TOGETHER = 100  # messages in one transaction
TOGETHER_SECONDS = 0.05  # for folding them, since their instances are locked meanwhile
SECOND_LOOK = timedelta(minutes=10)  # at a message that was left to a job, which an operator may have skipped

ClaimEffect = Callable[[LoadedInstance, Request, Edge | None], None]


class Taken(NamedTuple):
    """A message that leaves the mailbox, with the child that it reports and the step that it causes."""

    instance: LoadedInstance
    message: MessageRow
    child: Awaited | None
    write: Write | None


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
    steps: list[Taken] = []
    left, deadline = set(), time.monotonic() + TOGETHER_SECONDS
    try:
        with transaction.atomic(using=sql.alias()):
            news = family.News([message for own in queued.values() for message in own])
            for instance in able:
                head = instance.head
                own = list(_plain_steps(copy(instance), queued[head.number], news, until or head.now, deadline))
                steps += own
                if not own:
                    left.add(head.number)
            if steps:
                _save(steps)
                messages.reschedule(*{step.instance.head.number for step in steps})
    except Exception:
        return 0, {instance.head.number for instance in able}
    return len(steps), left


def _plain_steps(
    instance: LoadedInstance, queued: list[MessageRow], news: family.News, until: datetime, deadline: float
) -> Iterator[Taken]:
    """The steps of the first messages, for as long as nothing is wrong and none needs the one before it stored."""
    machine = instance.machine
    for message in queued:
        is_new_enough = instance.head.version == machine.version >= message.version
        if not (is_new_enough and message.due_at and message.due_at <= until) or message.has_failed:
            return
        if message.deferred_at or ((child := news.take(message)) and news.is_gone(child)):
            return
        try:
            run = instance.run(Actor.from_key(message.actor).for_one_call())
            request, timer = _open(run, message, news, child)
            if request is None:
                yield Taken(instance, message, child, None)
                continue
            _require_sight(instance, run.actor)
            run.fire(request.event, timer)
            if run.writes or time.monotonic() > deadline or any(node.spawns for node in run.entered):
                return
            write = prepare(instance, run, request, None, {})
        except (Refused, ChartError):
            return
        yield Taken(instance, message, child, write)
        if run.entered or run.left or run.reset or any(row.ordered for row in write.intents) or message is queued[-1]:
            return
        if write.people or (instance.head.deferring and "state" in write.values):
            return
        changed = {name: value for name, value in write.values.items() if name in Head._fields}
        instance.head, instance.content = instance.head._replace(**changed), write.snapshot


def _has_a_message_due(instance: LoadedInstance) -> bool:
    head = instance.head
    return bool(head.mail_due and head.mail_due <= head.now and not instance.hold and not head.quarantined)


def _open(
    run: Run, message: MessageRow, news: family.News, child: Awaited | None
) -> tuple[Request | None, Edge | None]:
    """The request that a message stands for and, for a timer, its transition. News may stand for none."""
    event, timer = quarantine.read_message(run.machine, message)
    if event is None:
        event = news.event(run, child) if child else None
        if event is None:
            return None, None
        return requests.of_event(run.machine, event, SYSTEM)._replace(trace_context=message.trace_context), None
    name, payload = (f"{TIMER}{message.state}", "{}") if message.kind == "timer" else (message.name, message.payload)
    return Request(
        name, run.actor, event, payload, {}, message.request_id, message.digest, message.trace_context
    ), timer


def _require_sight(instance: LoadedInstance, actor: Actor) -> None:
    """Whoever queued a command may have left the tenant or the group since."""
    if actor is not SYSTEM and not instance.is_seen_by(actor):
        raise Refused("forbidden", "Its sender can no longer see the instance.")


def _save(steps: Sequence[Taken]) -> None:
    """A message is deleted in the transaction of its step, so it takes effect exactly once."""
    messages.remove(*(step.message.number for step in steps))
    trusted = [(i.head.ref, m.request_id) for i, m, _, _ in steps if m.request_id and m.actor == SYSTEM.key]
    if len(trusted) == 1 or (trusted and failures.has_open(*{ref for ref, _ in trusted})):
        for ref, request_id in trusted:
            failures.close_dropped(ref, request_id)
    # Children are counted first, so that a step which leaves their state also cancels its `all_done`.
    for instance, own in groupby((step for step in steps if step.child), lambda step: step.instance):
        finished = {step.child: step.message.trace_context for step in own if step.child}
        family.count(instance.machine, instance.head, finished, next(reversed(finished.values())))
    for instance, message, _, write in steps:
        if message.deferred_at and not (write and (write.run.left or "state" in write.values)):
            offer_deferred(instance.head, instance.config, message)
    if writes := [step.write for step in steps if step.write]:
        started = set(save(writes)) - {write.head.number for write in writes}
        if started:
            messages.reschedule(*started)


def apply_next(instance: LoadedInstance, *, lock_timeout: bool = False, claim: ClaimEffect | None = None) -> bool:
    """Deal with the instance's first message, if it is due. After True the instance is out of date.

    With `lock_timeout`, the chart's own writes wait only briefly for a lock, since other messages wait meanwhile.
    Only a thread that is ready to run an effect passes `claim`. Any other leaves such a message to a job.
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
    if message and message.due_at and message.due_at <= head.now and _apply(instance, message, lock_timeout, claim):
        _leave_to_a_job(head)
    else:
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


def _apply(instance: LoadedInstance, message: MessageRow, lock_timeout: bool, claim: ClaimEffect | None) -> bool:
    """Apply, defer, drop or put off a message. True means that it has an effect, and must be left to a job."""
    try:
        quarantine.read_message(instance.machine, message)
    except Exception as error:
        quarantine.set_reason(instance, "message", error)
        return False
    actor, news = Actor.from_key(message.actor).for_one_call(), family.News([message])
    if (child := news.take(message)) and news.is_gone(child):
        family.park_for(instance, [child])
        return False
    taken, request, plan = Taken(instance, message, child, None), None, None
    try:
        with transaction.atomic(using=sql.alias()):
            run = instance.run(actor)
            request, timer = _open(run, message, news, child)
            _require_sight(instance, actor)
            plan = request and run.select(request.event, timer)
            if not (request and plan):
                _save([taken])
            elif not plan.effect:
                run.take(plan)
                _commit(taken._replace(write=prepare(instance, run, request, None, {})), lock_timeout)
            elif not plan.effect.failed:
                raise Refused("effect-bound")
            elif claim:
                _save([taken])
                claim(instance, request, timer)
            else:
                return True
    except Exception as error:
        # A database error that leaves the transaction usable, such as a timeout, is this message's own.
        if sql.connection().needs_rollback:
            raise
        if request and isinstance(error, Refused) and _is_final(error, actor, choosing=plan is None):
            _turn_down(taken, request, error, may_defer=plan is None and error.code != "forbidden")
        else:
            _retry_later(instance, message, error, blocked=_is_blocked(error))
    return False


def _commit(taken: Taken, lock_timeout: bool) -> None:
    write, head = taken.write, taken.instance.head
    has_own_writes = write is not None and any(each.run.writes for each in (write, *write.descendants))
    if has_own_writes and lock_timeout:
        # A row that is nearly always locked is got only by waiting in line for it.
        waited = head.now - (taken.message.blocked_since or head.now)
        sql.limit_lock_waits(timedelta(seconds=1 if waited > timedelta(minutes=1) else 0.1))
    _save([taken])
    if has_own_writes:
        sql.check_constraints()


def _leave_to_a_job(head: Head) -> None:
    """The job takes the message once a thread is free for its effect. Until then, sweeps pass the instance by."""
    name = outbox.DUE_EFFECT + head.chart
    if not outbox.due_effect(head.number).exists():
        key, now = token_hex(12), head.now
        row = IntentRow(head.chart, head.version, head.position, key, name, "{}", None, False, now, now)
        outbox.add(head.number, row)
        reporting.wake_workers({name: None})
    messages.reschedule(head.number)
    messages.postpone(head.number, SECOND_LOOK)


def _is_final(refusal: Refused, actor: Actor, *, choosing: bool) -> bool:
    """Once a transition is chosen, such a refusal can only come from another instance that an action has called."""
    own_code = refusal.code not in CODES
    if choosing and (own_code or refusal.code in TURNED_DOWN):
        return True
    return actor is not SYSTEM and (own_code or refusal.code in BAD_INPUT)


def _turn_down(taken: Taken, request: Request, refusal: Refused, *, may_defer: bool) -> None:
    """Defer a message, or drop it. Like a refused call, a dropped one frees its request id."""
    instance, message, config = taken.instance, taken.message, taken.instance.config
    if may_defer and type(request.event) in config.defers:
        messages.defer(message)
        if message.deferred_at:
            offer_deferred(instance.head, config, message)
        elif not instance.head.deferring:
            instance.mark(deferring=True)
        return
    _save([taken])  # which closes the records of its earlier deliveries, so that one stands for all
    trusted, is_timer = message.actor == SYSTEM.key, message.kind == "timer"
    # An event that may only have come too early, or that has waited in vain, needs an operator.
    waits = trusted and not is_timer and bool(message.deferred_at or may_take_later(config, type(request.event)))
    instance.record(
        "dropped", str(refusal), target=request.name, content=request.payload, open=waits,
        actor="" if trusted else message.actor, request_id=message.request_id, digest=message.digest,
    )  # fmt: skip


def _is_blocked(error: Exception) -> bool:
    if isinstance(error, Refused):
        return error.code in HOLDS or isinstance(error, RowIsLocked)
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


def add_message(
    instance: LoadedInstance, request: Request, due: datetime | None, state: str | None = None, kind: str = "event"
) -> None:
    """Write a message. With no `due`, it only takes its request id."""
    head = instance.head
    message = MessageRow(
        kind, instance.version, request.name, request.payload if due else "", state, request.actor.key,
        request.id, request.digest, head.now, due, request.trace_context or reporting.tracer.current(),
    )  # fmt: skip
    messages.add([(head.number, message)])
    if request.id and not head.mailed:
        instance.mark(mailed=True)
    # Even if its times stay, the head is written: a REPEATABLE READ step that cannot see this message must fail.
    if due:
        messages.reschedule(head.number)
    if due and due <= head.now:
        reporting.wake_workers(reporting.MESSAGES)


def add_failure(instance: LoadedInstance, state: str, request: Request) -> None:
    """Queue the `failed` event of an effect. It comes first, and like a due timer it comes before any call."""
    head, first = instance.head, messages.first(instance.head.number)
    due = min(head.now, first.due_at - timedelta(microseconds=1)) if first and first.due_at else head.now
    add_message(instance, request, due, state, kind="failed")
