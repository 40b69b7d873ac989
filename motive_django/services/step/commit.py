"""The one way to write a head. Start, advance, send, autosave, messages, timers and repairs all end here."""

import json
import logging
from collections.abc import Iterable
from datetime import datetime
from secrets import token_hex
from typing import Any

from django.db import transaction

from motive_django import signals
from motive_django.chart import codec
from motive_django.chart.compiler import Configuration, Machine
from motive_django.chart.definition import SYSTEM, Command, Snapshot, handlers
from motive_django.chart.errors import Refused, gettext_noop
from motive_django.chart.fold.run import Run
from motive_django.conf import get_settings
from motive_django.services.step import reporting, state_rows
from motive_django.services.step.locking import LoadedInstance, column_text
from motive_django.services.step.requests import Request, RequestIdTaken
from motive_django.stores import (
    DiaryRow,
    Head,
    IntentRow,
    assignments,
    claim_store,
    failures,
    messages,
    outbox,
    snapshot_store,
    sql,
    subjects,
)


def commit(
    instance: LoadedInstance, run: Run, request: Request | None, *, receipt: str | None = None, **marks: Any
) -> Snapshot[Any]:
    """Write what a run came to, under the instance's lock. With no request it is an edit, and no step.

    It can refuse after it has begun to write, so the caller's `atomic` must see the refusal.
    """
    head, machine = instance.head, instance.machine
    now = run.now or head.now
    # Once an effect has run, nothing that the receipt added may be turned away for its size.
    limit = None if receipt else size_limit(instance, run, request)
    token = token_hex(12)
    values = _changed_columns(instance, run, limit) | {"token": token, "updated_at": head.now} | marks
    planned = state_rows.plan(run, now) if run.entered else state_rows.NOTHING
    entry, intents = None, _outbox_rows(instance, run, planned, token, limit)
    if request:
        values |= _step_columns(machine, head, request)
        entry = _diary_row(instance, run, request, receipt, now)
    require_subject(instance)
    reporting.crash_point("before_write")

    if instance.is_new:
        number = snapshot_store().create(columns_of(head) | values, entry, intents)
        if not number:
            raise Refused(
                "conflict", gettext_noop("An instance with this id exists already. Load it, or use another id.")
            )
    else:
        number = head.number
        _before_update(instance, run, request)
        # Under the lock the token cannot be stale, so what turns the write down is the index of request ids.
        if not snapshot_store().update(head, values, entry, intents):
            raise RequestIdTaken if request and request.id else Refused("conflict")
    reporting.crash_point("after_write")

    if run.entered or run.left:
        _add_state_rows(number, run, planned)
    update_subject(instance, run.config)
    for fn, step in run.writes:
        run.call(fn, step)
    snapshot = run.snapshot()._replace(token=token, position=head.position + bool(request))
    if request:
        _after_commit(snapshot, request, intents, any(timer.due_at and timer.due_at <= now for timer in planned.timers))
    reporting.crash_point("before_commit")
    return snapshot


def store_upgrade(instance: LoadedInstance) -> None:
    """Store what reading made of an older version. To a caller nothing changes, so the token stays."""
    if instance.head.version != instance.snapshot.version:
        run = instance.run(instance.snapshot.owner)
        values, changed = _changed_columns(instance, run, None), instance.subject_changed()
        if changed:
            values.pop("subject_value", None)  # an operator decides which of the two is right
        state_rows.follow_upgrade(instance, run.config)
        snapshot_store().update(instance.head, values)
        if not changed:
            update_subject(instance, run.config)
        instance.head = instance.head._replace(**values)


def size_limit(instance: LoadedInstance, run: Run, request: Request | None) -> int | None:
    """The most bytes that a write may leave in the context, or in an intent. A full draft blocks nobody else."""
    limit = get_settings().MAX_BYTES
    if request and request.event is not None:
        if run.actor is SYSTEM and not request.fields:
            return None
        if run.actor.key != instance.head.owner:
            limit *= 2
    # What trusted code has added may stay.
    return limit if len(instance.head.context) * 4 <= limit else max(limit, _stored_size(instance.head))


def _stored_size(head: Head) -> int:
    try:
        return len(snapshot_store().unseal(head.context).encode())
    except ValueError:
        return 0


def subject_columns(machine: Machine, config: Configuration) -> dict[str, str]:
    subject = machine.chart.subject
    return {"subject_value": column_text(config.column)} if subject and subject.state_field else {}


def update_subject(instance: LoadedInstance, config: Configuration) -> None:
    if (subject := instance.machine.chart.subject) and instance.subject():
        subjects.write_state(subject, instance.subject(), config.column)


def memory_of(config: Configuration) -> str:
    return json.dumps(config.memory) if config.memory else ""


def _changed_columns(instance: LoadedInstance, run: Run, limit: int | None) -> dict[str, Any]:
    """The columns that changed. An untouched context is not rewritten, nor even encoded."""
    head, machine = instance.head, instance.machine
    values: dict[str, Any] = {}
    stale = head.version != machine.version or instance.content is None
    if stale or run.context is not instance.snapshot.context:
        values["context"] = snapshot_store().seal(run.encode(limit))
    if stale:
        values["version"] = machine.version
    if (state := ",".join(run.config.state)) != head.state:
        values["state"] = state
    if (memory := memory_of(run.config)) != head.memory:
        values["memory"] = memory
    if run.config.done != head.done:
        values["done"] = run.config.done
    if run.committed and not head.committed:
        values["committed"] = True
    if head.done and not head.kept:  # a repair may take it out of its final state
        values["kept"] = True
    return values | subject_columns(machine, run.config) if machine.chart.subject else values


def _step_columns(machine: Machine, head: Head, request: Request) -> dict[str, Any]:
    values: dict[str, Any] = {"position": head.position + 1}
    if not head.kept and request.actor.key not in (head.owner, SYSTEM.key):
        values["kept"] = True
    if machine.chart.step_retention is not None and not (head.prune_due and head.prune_due <= head.now):
        values["prune_due"] = head.now
    return values


def _diary_row(instance: LoadedInstance, run: Run, request: Request, receipt: str | None, now: datetime) -> DiaryRow:
    head = instance.head
    copy = snapshot_store().seal(codec.encode(run.context)[0]) if run.machine.chart.snapshot_history else None
    trusted = request.event is not None and Command not in type(request.event).__mro__
    from_state = ",".join(instance.content.state) if instance.content else head.state
    return DiaryRow(
        head.position + 1, request.name, request.payload, trusted, request.actor.key, request.id,
        request.digest, from_state, ",".join(run.config.state), receipt, copy, now,
    )  # fmt: skip


def _outbox_rows(
    instance: LoadedInstance, run: Run, planned: state_rows.StateRows, token: str, limit: int | None
) -> list[IntentRow]:
    head, rows = instance.head, list[IntentRow]()
    queued: bool | None = None  # whether an ordered intent of this instance is ahead

    def add(name: str, payload: str, state: str | None, ordered: bool, due: datetime | None) -> None:
        # The key comes from the token, not the position, which a restore from backup would use twice.
        key, version = f"{token}-{len(rows)}", run.machine.version
        rows.append(
            IntentRow(head.chart, version, head.position + 1, key, name, payload, state, ordered, head.now, due)
        )

    for intent in run.intents:
        handler = handlers.registered.get(intent.stored_name)
        ordered = handler is not None and handler.ordered
        if ordered:
            queued = queued is not None or bool(not instance.is_new and outbox.first_ordered(head.number))
        add(intent.stored_name, payload_of(intent, limit), None, ordered, None if ordered and queued else head.now)
    for state, payload in planned.activities:
        add(handlers.activity_lane(head.chart), payload, state, False, head.now)
    return rows


def payload_of(intent: Any, limit: int | None) -> str:
    try:
        return codec.encode(intent, limit)[0]
    except Refused as refusal:
        # Its fields are the server's own business, so the caller is told no names.
        raise Refused("too-large" if refusal.code == "too-large" else "internal-error") from refusal


def require_subject(instance: LoadedInstance) -> None:
    if instance.machine.chart.subject and instance.subject() is None:
        raise Refused("not-found")


def _before_update(instance: LoadedInstance, run: Run, request: Request | None) -> None:
    head = instance.head
    if request and request.id and head.mailed:
        if messages.digest_of(head.number, request.id):
            raise RequestIdTaken
        if request.actor is SYSTEM:
            failures.close_dropped(head.ref, request.id)
    if head.version != instance.machine.version and instance.content:
        state_rows.follow_upgrade(instance, instance.machine.config(instance.content.state, instance.content.memory))
    if run.left:
        state_rows.cancel(head.number, run.left)
    if run.reset and instance.machine.has_effects:
        for claim in claim_store().spent(head.number):
            claim_store().delete(claim)


def columns_of(head: Head) -> dict[str, Any]:
    columns = head._asdict()
    del columns["number"], columns["now"]
    return columns | {"created_at": head.now, "idle_since": head.now}


def _add_state_rows(number: int, run: Run, planned: state_rows.StateRows) -> None:
    messages.add(number, planned.timers)
    assignments.add(number, planned.assignments)
    if planned.timers or any(node.timers or node.activities for node in run.left):
        messages.reschedule(number)


def _after_commit(snapshot: Snapshot[Any], request: Request, intents: Iterable[IntentRow], due: bool) -> None:
    if reporting.crash_hooks:
        transaction.on_commit(lambda: reporting.crash_point("after_commit"), using=sql.alias())
    queues = {getattr(handlers.registered.get(row.name), "queue", None) for row in intents} | ({None} if due else set())
    if queues:
        reporting.wake_workers(queues)
    reporting.announce(
        signals.step_committed, snapshot.chart, snapshot=snapshot, event=request.name, actor=request.actor
    )
    if reporting.log.isEnabledFor(logging.DEBUG):
        fields = {"kind": "step", "chart": snapshot.chart, "ref": snapshot.ref, "position": snapshot.position}
        fields |= {"event": request.name, "actor": request.actor.key}
        transaction.on_commit(
            lambda: reporting.log.debug("step %s %s", snapshot.chart, snapshot.ref, extra={"motive": fields}),
            using=sql.alias(),
        )
