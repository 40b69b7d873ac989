"""The one way to write a head. Start, advance, send, autosave, messages, timers and repairs all end here."""

import json
import logging
from collections.abc import Iterable
from datetime import datetime
from secrets import token_hex
from typing import Any

from django.db import transaction

from motive_django import signals
from motive_django.chart import codec, work
from motive_django.chart.actors import SYSTEM
from motive_django.chart.errors import Refused
from motive_django.chart.machine import Config, Machine
from motive_django.chart.run import Run
from motive_django.chart.snapshot import Snapshot
from motive_django.chart.values import Command
from motive_django.conf import config
from motive_django.services import arming, failures, faults, wakeups
from motive_django.services.requests import Request
from motive_django.services.visits import Visit, column_text
from motive_django.stores import (
    DiaryRow,
    Head,
    IntentRow,
    arms,
    claim_store,
    dropped,
    mail,
    outbox,
    snapshot_store,
    sql,
    subjects,
)


def commit(
    visit: Visit, run: Run, request: Request | None, *, receipt: str | None = None, **marks: Any
) -> Snapshot[Any]:
    """Write what a run came to, under the visit's lock. With no request it is an edit, and no step.

    It can refuse after it has begun to write, so the caller's `atomic` must see the refusal.
    """
    head, machine = visit.head, visit.machine
    now = run.now or head.now
    # Once an effect has run, nothing that the receipt added may be turned away for its size.
    limit = None if receipt else size_limit(visit, run, request)
    token = token_hex(12)
    values = _content(visit, run, limit) | {"token": token, "updated_at": head.now} | marks
    armed = arming.plan(run, now) if run.armed else arming.NOTHING
    entry, intents = None, _intents(head, run, armed, token, limit)
    if request:
        values |= _progress(machine, head, request)
        entry = _entry(visit, run, request, receipt, now)
    require_subject(visit)
    faults.reach("before_write")

    if head.number:
        _clear_the_way(visit, run, request)
        number = snapshot_store().update(head, values, entry, intents) and head.number
    else:
        number = snapshot_store().create(columns_of(head) | values, entry, intents)
    if not number:
        raise Refused("conflict")
    faults.reach("after_write")

    if run.armed or run.disarmed:
        _arm(number, run, armed)
    update_subject(visit, run.config)
    for fn, step in run.writes:
        run.call(fn, step)
    snapshot = run.snapshot()._replace(token=token, position=head.position + bool(request))
    if request:
        _after_commit(snapshot, request, intents, any(timer.due_at and timer.due_at <= now for timer in armed.timers))
    faults.reach("before_commit")
    return snapshot


def store_upgrade(visit: Visit) -> None:
    """Store what reading made of an older version. To a caller nothing changes, so the token stays."""
    if visit.head.version != visit.snapshot.version:
        run = visit.run(visit.snapshot.owner)
        values, changed = _content(visit, run, None), visit.subject_changed()
        if changed:
            values.pop("subject_value", None)  # an operator decides which of the two is right
        arming.follow(visit, run.config)
        snapshot_store().update(visit.head, values)
        if not changed:
            update_subject(visit, run.config)
        visit.head = visit.head._replace(**values)


def size_limit(visit: Visit, run: Run, request: Request | None) -> int | None:
    """The most bytes that a write may leave in the context, or in an intent. A full draft blocks nobody else."""
    limit = config().MAX_BYTES
    if request and request.event is not None:
        if run.actor is SYSTEM and not request.fields:
            return None
        if run.actor.key != visit.head.owner:
            limit *= 2
    # What trusted code has added may stay.
    return limit if len(visit.head.context) * 4 <= limit else max(limit, _stored_size(visit.head))


def _stored_size(head: Head) -> int:
    try:
        return len(snapshot_store().unseal(head.context).encode())
    except ValueError:
        return 0


def subject_columns(machine: Machine, config: Config) -> dict[str, str]:
    subject = machine.chart.subject
    return {"subject_value": column_text(config.column)} if subject and subject.state_field else {}


def update_subject(visit: Visit, config: Config) -> None:
    if (subject := visit.machine.chart.subject) and visit.subject():
        subjects.write_state(subject, visit.subject(), config.column)


def memory_of(config: Config) -> str:
    return json.dumps(config.memory) if config.memory else ""


def _content(visit: Visit, run: Run, limit: int | None) -> dict[str, Any]:
    """The columns that changed. An untouched context is not rewritten, nor even encoded."""
    head, machine = visit.head, visit.machine
    values: dict[str, Any] = {}
    stale = head.version != machine.version or visit.content is None
    if stale or run.context is not visit.snapshot.context:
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


def _progress(machine: Machine, head: Head, request: Request) -> dict[str, Any]:
    values: dict[str, Any] = {"position": head.position + 1}
    if not head.kept and request.actor.key not in (head.owner, SYSTEM.key):
        values["kept"] = True
    if machine.chart.step_retention is not None and not (head.prune_due and head.prune_due <= head.now):
        values["prune_due"] = head.now
    return values


def _entry(visit: Visit, run: Run, request: Request, receipt: str | None, now: datetime) -> DiaryRow:
    head = visit.head
    copy = snapshot_store().seal(codec.encode(run.context)[0]) if run.machine.chart.snapshot_history else None
    trusted = request.event is not None and Command not in type(request.event).__mro__
    from_state = ",".join(visit.content.state) if visit.content else head.state
    return DiaryRow(
        head.position + 1, request.name, request.payload, trusted, request.actor.key, request.id,
        request.digest, from_state, ",".join(run.config.state), receipt, copy, now,
    )  # fmt: skip


def _intents(head: Head, run: Run, armed: arming.Arms, token: str, limit: int | None) -> list[IntentRow]:
    rows: list[IntentRow] = []
    queued: bool | None = None  # whether an ordered intent of this instance is ahead

    def add(name: str, payload: str, state: str | None, ordered: bool, due: datetime | None) -> None:
        # The key comes from the token, not the position, which a restore from backup would use twice.
        key, version = f"{token}-{len(rows)}", run.machine.version
        rows.append(
            IntentRow(head.chart, version, head.position + 1, key, name, payload, state, ordered, head.now, due)
        )

    for intent in run.intents:
        handler = work.handlers.get(intent.stored_name)
        ordered = handler is not None and handler.ordered
        if ordered:
            queued = queued is not None or bool(head.number and outbox.first_ordered(head.number))
        add(intent.stored_name, payload_of(intent, limit), None, ordered, None if ordered and queued else head.now)
    for state, payload in armed.activities:
        add(work.activity_lane(head.chart), payload, state, False, head.now)
    return rows


def payload_of(intent: Any, limit: int | None) -> str:
    try:
        return codec.encode(intent, limit)[0]
    except Refused as refusal:
        # Its fields are the server's own business, so the caller is told no names.
        raise Refused("too-large" if refusal.code == "too-large" else "internal-error") from refusal


def require_subject(visit: Visit) -> None:
    if visit.machine.chart.subject and visit.subject() is None:
        raise Refused("not-found")


def _clear_the_way(visit: Visit, run: Run, request: Request | None) -> None:
    head = visit.head
    if request and request.id and head.mailed:
        if mail.digest_of(head.number, request.id):
            raise Refused("conflict")
        if request.actor is SYSTEM:
            dropped.close(head.ref, request.id)
    if head.version != visit.machine.version and visit.content:
        arming.follow(visit, visit.machine.config(visit.content.state, visit.content.memory))
    if run.disarmed:
        arming.cancel(head.number, run.disarmed)
    if run.reset and visit.machine.has_effects:
        for claim in claim_store().spent(head.number):
            claim_store().delete(claim)


def columns_of(head: Head) -> dict[str, Any]:
    columns = head._asdict()
    del columns["number"], columns["now"]
    return columns | {"created_at": head.now, "idle_since": head.now}


def _arm(number: int, run: Run, armed: arming.Arms) -> None:
    mail.post(number, armed.timers)
    arms.assign(number, armed.assignments)
    if armed.timers or any(node.timers or node.activities for node in run.disarmed):
        mail.reschedule(number)


def _after_commit(snapshot: Snapshot[Any], request: Request, intents: Iterable[IntentRow], due: bool) -> None:
    if faults.armed:
        transaction.on_commit(lambda: faults.reach("after_commit"), using=sql.alias())
    queues = {work.queue_of(intent.name) for intent in intents} | ({None} if due else set())
    if queues:
        wakeups.after_commit(queues)
    failures.announce(
        signals.step_committed, snapshot.chart, snapshot=snapshot, event=request.name, actor=request.actor
    )
    if failures.log.isEnabledFor(logging.DEBUG):
        fields = {"kind": "step", "chart": snapshot.chart, "ref": snapshot.ref, "position": snapshot.position}
        fields |= {"event": request.name, "actor": request.actor.key}
        transaction.on_commit(
            lambda: failures.log.debug("step %s %s", snapshot.chart, snapshot.ref, extra={"motive": fields}),
            using=sql.alias(),
        )
