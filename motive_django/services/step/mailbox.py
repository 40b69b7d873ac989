"""Applying messages: queued and told events, timers, the outcomes of activities, and the news of children."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from datetime import datetime, timedelta
from itertools import groupby
from secrets import token_hex
from typing import NamedTuple

from django.db import transaction

from motive_django.chart.compiler import Edge, Machine
from motive_django.chart.definition import SYSTEM, Actor
from motive_django.chart.definition.pages import OutOfDate
from motive_django.chart.errors import ChartError, Refused
from motive_django.chart.fold.run import Run
from motive_django.services.step import (
    access,
    catching_up,
    family,
    locking,
    quarantine,
    reporting,
    requests,
    telling,
    unapplied,
)
from motive_django.services.step.commit import Write, offer_deferred, save, store_upgrade
from motive_django.services.step.holds import Quarantined
from motive_django.services.step.loaded import LoadedInstance
from motive_django.services.step.preparing import prepare
from motive_django.services.step.requests import Request
from motive_django.services.step.state_rows import TIMER
from motive_django.stores import Head, IntentRow, failures, instances, messages, outbox, snapshot_store, sql
from motive_django.stores.children import Awaited
from motive_django.stores.messages import MessageRow

MAX_TIMERS = 1000  # that one call applies first; this ends a chart whose timers set each other off with no delay
BATCH = 100  # messages in one transaction
BATCH_SECONDS = 0.05  # for folding them, since their instances are locked meanwhile
RECHECK_AFTER = timedelta(minutes=10)  # a message that was left to a job, in case an operator has skipped that job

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
                    instance.set_quarantine(*quarantine.diagnose(instance))
                if instance.park_if_subject_changed():
                    continue
                first, due = instance.head.mail_due, instance.head.timer_due
                if first and due and due <= instance.head.now and timers < MAX_TIMERS:
                    timers += first >= due
                    if (first < due and _apply_batch([instance], until=due)[0]) or apply_next(instance):
                        continue
                yield instance
                return
    except Refused as refusal:
        if refusal.code == "draft-unreadable":
            quarantine.review(machine, key)
        raise


def apply_together(machine: Machine, numbers: Sequence[int]) -> tuple[int, set[int]]:
    """Apply the messages of many instances in one batch. Gives how many, and the instances that need `apply_next`."""
    if machine.chart.subject or not numbers:  # each subject's row must be locked before its head
        return 0, set(numbers)
    try:
        with sql.worker_atomic():
            heads = snapshot_store().read_many(instances.lock_free(numbers))
            reporting.crash_point("after_lock")
            return _apply_batch([LoadedInstance(machine, head) for head in heads if head.chart == machine.name])
    except Exception:
        return 0, set(numbers)  # one at a time, the instance that is at fault is found


def _apply_batch(locked: list[LoadedInstance], until: datetime | None = None) -> tuple[int, set[int]]:
    ready = [instance for instance in locked if _has_a_message_due(instance)]
    if not ready:
        return 0, set()
    queued = messages.first_of_each([instance.head.number for instance in ready], max(BATCH // len(ready), 1))
    steps: list[Taken] = []
    left, deadline = set(), time.monotonic() + BATCH_SECONDS
    try:
        with transaction.atomic(using=sql.alias()):
            news = family.News([message for own in queued.values() for message in own])
            timed = [i.head.ref for i in ready if any(message.kind == "timer" for message in queued[i.head.number])]
            told = outbox.with_told(timed)
            for instance in ready:
                head = instance.head
                in_line = _in_known_order(queued[head.number], is_told=head.ref in told)
                own = list(_batch_steps(copy(instance), in_line, news, until or head.now, deadline))
                steps += own
                if not own:
                    left.add(head.number)
            if steps:
                _save(steps)
                messages.reschedule(*{step.instance.head.number for step in steps})
    except Exception:
        return 0, {instance.head.number for instance in ready}
    return len(steps), left


def _in_known_order(queued: list[MessageRow], *, is_told: bool) -> list[MessageRow]:
    """The first messages, up to one that a told event on its way, or an `all_done`, may have to come before."""
    for index, message in enumerate(queued):
        follows_news = index > 0 and queued[index - 1].kind == "news" and message.kind != "news"
        if follows_news or (is_told and message.kind == "timer"):
            return queued[:index]
    return queued


def _batch_steps(
    instance: LoadedInstance, queued: list[MessageRow], news: family.News, until: datetime, deadline: float
) -> Iterator[Taken]:
    """Fold the first messages. It stops at one that fails, or that needs the step before it to be stored first."""
    machine = instance.machine
    for message in queued:
        is_new_enough = instance.head.version == machine.version >= message.version
        if not (is_new_enough and message.due_at and message.due_at <= until) or message.has_failed:
            return
        if message.deferred_at or ((child := news.take(message)) and news.is_gone(child)):
            return
        try:
            run = instance.run(Actor.from_key(message.actor).for_one_call())
            request, timer = _request_of(run, message, news, child)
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


def _request_of(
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
    """Whoever queued a command may have left the tenant or the group since, or have been deactivated."""
    if actor is SYSTEM:
        return
    if not instance.is_seen_by(actor) or (instance.machine.shared and actor.user and not actor.user.is_active):
        raise Refused("forbidden", "Its sender can no longer see the instance.")


def _save(steps: Sequence[Taken]) -> None:
    """A message is deleted in the transaction of its step, so it takes effect exactly once."""
    messages.remove(*(step.message.number for step in steps))
    trusted = [(i.head.ref, m.request_id) for i, m, _, _ in steps if m.request_id and m.actor == SYSTEM.key]
    if len(trusted) == 1 or (trusted and failures.has_open(*{ref for ref, _ in trusted})):
        for ref, request_id in trusted:
            failures.close_dropped(ref, request_id)
    # Children are counted first, so that a step which leaves their state also cancels its `all_done`.
    for instance, group in groupby((step for step in steps if step.child), lambda step: step.instance):
        own = list(group)
        family.count(instance.machine, instance.head, [step.child for step in own if step.child], own[-1].message)
    for instance, message, _, write in steps:
        if message.deferred_at and not (write and (write.run.left or "state" in write.values)):
            offer_deferred(instance.head, instance.config, message)
    if writes := [step.write for step in steps if step.write]:
        save(writes, reschedule=False)


def apply_next(instance: LoadedInstance, *, by_worker: bool = False, claim: ClaimEffect | None = None) -> bool:
    """Deal with the instance's first message, if it is due. After True the instance is out of date.

    It refuses with version-mismatch, and leaves the message as it is, if that needs a process with newer charts.
    Only a thread that is ready to run an effect passes `claim`. Any other leaves such a message to a job.
    """
    if not _has_a_message_due(instance):
        return False
    reason, why = quarantine.diagnose(instance)
    if reason:
        instance.set_quarantine(reason, why)
        return True
    if instance.park_if_subject_changed():
        return True
    store_upgrade(instance)
    head, message = instance.head, messages.first(instance.head.number)
    if message and message.version > instance.machine.version:
        raise Refused("version-mismatch")
    if message and message.kind == "timer" and telling.move_ahead_of(message, head):
        return True
    if message and by_worker:
        unapplied.wait_longer_if_starved(message, head.now)
    if message and message.due_at and message.due_at <= head.now and _apply(instance, message, claim):
        _leave_to_a_job(head)
    else:
        messages.reschedule(head.number)
    return True


def _apply(instance: LoadedInstance, message: MessageRow, claim: ClaimEffect | None) -> bool:
    """Apply, defer, drop or retry a message. True means that it has an effect, and must be left to a job."""
    try:
        quarantine.read_message(instance.machine, message)
    except Exception as error:
        instance.set_quarantine(Quarantined.MESSAGE, error)
        return False
    actor, news = Actor.from_key(message.actor).for_one_call(), family.News([message])
    if (child := news.take(message)) and news.is_gone(child):
        family.park_for(instance, [child])
        return False
    taken, request, plan = Taken(instance, message, child, None), None, None
    try:
        with transaction.atomic(using=sql.alias()):
            run = instance.run(actor)
            request, timer = _request_of(run, message, news, child)
            _require_sight(instance, actor)
            plan = request and run.select(request.event, timer)
            if not (request and plan):
                _save([taken])
            elif not plan.effect:
                run.take(plan)
                _commit(taken, prepare(instance, run, request, None, {}))
            elif not plan.effect.failed:
                raise Refused(
                    "effect-bound", f"Nobody waits for a queued {request.name}, so its effect needs `failed=`."
                )
            elif not claim:
                return True
            elif not unapplied.back_off_effect(instance, message):
                _save([taken])
                claim(instance, request, timer)
    except Exception as error:
        _put_aside(taken, request, error, choosing=plan is None)
    return False


def _put_aside(taken: Taken, request: Request | None, error: Exception, *, choosing: bool) -> None:
    """Retry, defer or drop a message that has failed. An error that is not the message's own is raised again."""
    instance, message = taken.instance, taken.message
    # A database error that leaves the transaction usable, such as a timeout, is this message's own.
    if sql.connection().needs_rollback or (isinstance(error, Refused) and error.code == "version-mismatch"):
        raise error
    if request and isinstance(error, OutOfDate):
        _catch_up(taken, request, error)
    elif not (
        request and isinstance(error, Refused) and unapplied.should_drop(error, request.actor, choosing=choosing)
    ):
        unapplied.retry_later(instance, message, error, blocked=unapplied.is_blocked(error))
    elif choosing and error.code != "forbidden" and type(request.event) in instance.config.defers:
        unapplied.defer(instance, message)
    else:
        _save([taken])  # which closes the records of its earlier deliveries, so that one stands for all
        unapplied.record_drop(instance, message, request, error)


def _catch_up(taken: Taken, request: Request, difference: OutOfDate) -> None:
    """A queued submit stays in line if it may go on. Otherwise nobody is there to be shown what has changed."""
    instance, message = taken.instance, taken.message
    try:
        with transaction.atomic(using=sql.alias()):
            refusal = catching_up.catch_up(instance, request, difference).refusal
    except Refused as error:
        unapplied.retry_later(instance, message, error, blocked=unapplied.is_blocked(error))
        return
    if refusal:
        _save([taken])
        unapplied.record_drop(instance, message, request, Refused("conflict", refusal.detail))


def _commit(taken: Taken, write: Write) -> None:
    _save([taken._replace(write=write)])
    if any(each.run.writes for each in (write, *write.descendants)):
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
    messages.postpone(head.number, RECHECK_AFTER)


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
    if request.id:
        instance.note_message()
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
