"""The one way to write a head. Start, advance, send, autosave, messages, timers and repairs all end here."""

import json
import re
from collections import deque
from collections.abc import Sequence
from datetime import datetime
from secrets import token_hex
from typing import Any, NamedTuple

from django.db import transaction

from motive_django.chart import codec
from motive_django.chart.compiler import Configuration, Machine, Node
from motive_django.chart.definition import SYSTEM, Command, Snapshot, handlers
from motive_django.chart.definition.family import MAX_CHILDREN
from motive_django.chart.definition.submissions import StoredSubmission
from motive_django.chart.errors import Refused, gettext_noop
from motive_django.chart.fold.family import too_many_children
from motive_django.chart.fold.run import Run
from motive_django.conf import get_settings
from motive_django.services.step import access, family, listing, people, reporting, state_rows, submissions
from motive_django.services.step.locking import LoadedInstance, column_text, sealed_notes
from motive_django.services.step.requests import Request, RequestIdTaken
from motive_django.services.step.state_rows import NOTHING
from motive_django.stores import (
    DiaryRow,
    Head,
    IntentRow,
    assignments,
    children,
    claim_store,
    failures,
    files,
    instances,
    messages,
    outbox,
    snapshot_store,
    sql,
)

FILE_KEY = re.compile("(?=([0-9a-f]{32}))")


class Write(NamedTuple):
    """Everything that a step or an edit stores. Working it out writes nothing."""

    instance: LoadedInstance
    head: Head  # as it was before
    run: Run
    request: Request | None  # None for an edit, which is no step
    values: dict[str, Any]  # the columns of the head that change
    entry: DiaryRow | None
    intents: list[IntentRow]
    state_rows: state_rows.StateRows
    snapshot: Snapshot[Any]
    people: people.Changes | None
    projection: dict[str, Any] | None
    submission: StoredSubmission | None = None
    descendants: Sequence["Write"] = ()  # the starts of its children, and of theirs


def commit(
    instance: LoadedInstance, run: Run, request: Request | None, *, receipt: str | None = None, **marks: Any
) -> Snapshot[Any]:
    """Save the result of a run, under the instance's lock.

    It can refuse after it has begun to write, so the caller's `atomic` must see the refusal.
    """
    write = prepare(instance, run, request, receipt, marks)
    head = instance.head
    if request and request.id and head.mailed:
        if messages.digest_of(head.number, request.id):
            raise RequestIdTaken
        if request.actor is SYSTEM:
            failures.close_dropped(head.ref, request.id)
    save([write])
    return write.snapshot


def prepare(
    instance: LoadedInstance, run: Run, request: Request | None, receipt: str | None, marks: dict[str, Any]
) -> Write:
    write = _prepare_one(instance, run, request, receipt, marks)
    if write.state_rows.children:
        return write._replace(descendants=prepare_descendants(instance, run, write.state_rows))
    return write


def prepare_descendants(instance: LoadedInstance, run: Run, planned: state_rows.StateRows) -> list[Write]:
    """One generation after the other, so that a family that is too large is refused before it is worked out."""
    writes: list[Write] = []
    parents, count = deque([(instance, run, planned)]), len(planned.children)
    while parents and count <= MAX_CHILDREN:
        parent = parents.popleft()
        for place in family.places(*parent):
            child, start = family.begin(parent[0].head, place)
            writes.append(_prepare_one(child, start, Request("start", SYSTEM), None, {}))
            if own := writes[-1].state_rows.children:
                parents.append((child, start, writes[-1].state_rows))
                if (count := count + len(own)) > MAX_CHILDREN:
                    break
    if count > MAX_CHILDREN:
        raise too_many_children()
    if len({(write.head.chart, write.head.id) for write in writes}) < len(writes):
        raise Refused("conflict", family.TAKEN)
    return writes


def _prepare_one(
    instance: LoadedInstance, run: Run, request: Request | None, receipt: str | None, marks: dict[str, Any]
) -> Write:
    machine, head, now, token = instance.machine, instance.head, run.now or instance.head.now, token_hex(12)
    # Once an effect has run, nothing that the receipt added may be turned away for its size.
    limit = None if receipt else size_limit(instance, run, request)
    values: dict[str, Any] = _changed_columns(instance, run, limit) | {"token": token, "updated_at": head.now} | marks
    snapshot = run.snapshot()
    if machine.pages:
        values |= _notes_column(instance, run, values)
    if snapshot.checks or head.checks:
        values |= _checks_column(instance, snapshot.checks, values)
    submission = None
    if run.submitted is not None:
        submission = StoredSubmission((head.submitted or 0) + 1, head.position + 1, now, run.actor.key, run.submitted)
        values |= {"submitted": submission.number, "kept": True}
    planned = state_rows.plan(run, now) if run.entered else NOTHING
    entry, intents = None, _outbox_rows(instance, run, planned, token, limit, request and request.id)
    if not head.kept and (planned.children or _waits_for_others(head, run, planned)):
        values["kept"] = True
    if request:
        values |= _step_columns(machine, head, run)
        entry = _diary_row(instance, run, request, receipt, now)
    require_subject(instance)
    # A repair is no step, but it is the only other write that replaces the content whole.
    ask = bool(request) or instance.content is None
    changes = people.plan(instance, run, values, ask=ask) if machine.shared else None
    if machine.shared and _may_wait_for_nobody(run, changes):
        intents.append(state_rows.check_of_assignees(head, machine.version))
    projection = listing.plan(instance, run, values) if machine.has_listing or head.title else None
    position, title = head.position + bool(request), values.get("title", head.title)
    snapshot = snapshot._replace(token=token, position=position, title=title)
    return Write(
        instance, head, run, request, values, entry, intents, planned, snapshot, changes, projection, submission
    )


def _waits_for_others(head: Head, run: Run, planned: state_rows.StateRows) -> bool:
    others = {key for _, key in planned.assignments if key != head.owner}
    return bool(others and others.difference(run.people(run.machine.chart.editors)))


def _may_wait_for_nobody(run: Run, changes: people.Changes | None) -> bool:
    waiting = [node for node in run.config.with_rows if node.assignees]
    return any(node in run.entered for node in waiting) or bool(waiting and changes and changes.are_exclusions)


def save(writes: Sequence[Write], *, reschedule: bool = True) -> None:
    """Store one write, or the steps of many messages. A caller that is going to `reschedule` them can say so."""
    reporting.tracer.save(lambda traced: _save(traced, reschedule), writes)


def _save(writes: Sequence[Write], reschedule: bool) -> None:
    reporting.crash_point("before_write")
    for write in writes:
        if write.head.version != write.instance.machine.version and write.instance.content:
            state_rows.follow_upgrade(write.instance, write.instance.config)
    started = [child for write in writes for child in write.descendants]
    try:
        with sql.together():
            own = list(zip(_insert(writes) if writes[0].instance.is_new else _update(writes), writes, strict=True))
            new = list(zip(_insert(started), started, strict=True)) if started else []
            with_new_times = _save_other_rows(own + new)
            if due := with_new_times if reschedule else with_new_times - {number for number, _ in own}:
                messages.reschedule(*due)
    except sql.NothingWritten:
        # Under the lock the token cannot be stale, so what turns a write down is the index of request ids.
        has_id = any(write.entry and write.entry.digest for write in writes)
        raise (RequestIdTaken() if has_id else Refused("conflict")) from None
    reporting.crash_point("after_write")
    for _, write in own + new:
        for fn, step in write.run.writes:
            write.run.call(fn, step)
    _after_commit([*writes, *started])
    reporting.crash_point("before_commit")


def _save_other_rows(writes: list[tuple[int, Write]]) -> set[int]:
    """Each comes with the number of its instance. Gives the instances whose messages have changed."""
    if planned := [(number, write.state_rows) for number, write in writes if write.run.entered]:
        messages.add((number, message) for number, rows in planned for message in rows.messages)
        children.add((number, node.name, child) for number, rows in planned for node, child in rows.children)
        assignments.add((number, *assignment) for number, rows in planned for assignment in rows.assignments)
    if changes := [(number, write.people) for number, write in writes if write.people]:
        people.save(changes)
    if made := [(number, write.submission) for number, write in writes if write.submission]:
        submissions.save(made)
    with_new_times = set()
    for number, write in writes:
        head, run = write.head, write.run
        if write.projection is not None:
            listing.save(write.instance, number, write.projection)
        has_moved = head.deferring and (run.left or write.values.keys() & {"state", "version"})
        offered = has_moved and offer_deferred(head, run.config)
        if offered or write.state_rows.messages or any(map(state_rows.has_messages, run.left)):
            with_new_times.add(number)
        if run.machine.file_fields:
            _release_files(number, write)
        update_subject(write.instance, run.config)
    return with_new_times


def offer_deferred(head: Head, config: Configuration | None, after: messages.MessageRow | None = None) -> bool:
    """Offer the oldest deferred message again, or the next after one. After True the caller must reschedule.

    They go one at a time, so that a long queue is not gone through anew at each change of state.
    """
    pointless = [event.stored_name for event in config.defers if event not in config.chains] if config else []
    offered = messages.offer_next(head.number, after, pointless)
    if offered:
        reporting.wake_workers(reporting.MESSAGES)
    return offered


def _insert(writes: Sequence[Write]) -> list[int]:
    numbers = instances.create_all(
        [(columns_of(write.head) | write.values, write.entry, write.intents) for write in writes]
    )
    if len(numbers) < len(writes):
        raise Refused("conflict", gettext_noop("An instance with this id exists already. Load it, or use another id."))
    return numbers


def _update(writes: Sequence[Write]) -> list[int]:
    leaving: dict[frozenset[Node], list[int]] = {}
    for write in writes:
        instance, head, run = write.instance, write.head, write.run
        if run.left:
            leaving.setdefault(run.left, []).append(head.number)
        if run.reset and instance.machine.has_effects:
            for claim in claim_store().spent(head.number):
                claim_store().delete(claim)
    for nodes, numbers in leaving.items():
        state_rows.cancel(numbers, nodes)
    instances.update_all([(write.head, write.values, write.entry, write.intents) for write in writes])
    return [write.head.number for write in writes]


def store_upgrade(instance: LoadedInstance) -> None:
    """Store what reading made of an older version. To a caller nothing changes, so the token stays."""
    if instance.head.version != instance.snapshot.version:
        run = instance.run(instance.snapshot.owner)
        values, changed = _changed_columns(instance, run, None), instance.subject_changed()
        if changed:
            values.pop("subject_value", None)  # an operator decides which of the two is right
        state_rows.follow_upgrade(instance, run.config)
        instances.update_all([(instance.head, values, None, _outbox_rows(instance, run, NOTHING, token_hex(12), None))])
        if instance.head.deferring and offer_deferred(instance.head, run.config):
            messages.reschedule(instance.head.number)
        if not changed:
            update_subject(instance, run.config)
        instance.head = instance.head._replace(**values)
        refresh(instance, ask=True)


def ask_again(instance: LoadedInstance) -> None:
    """Work out the people, the title and the projection anew. Storing an upgrade does that too."""
    if instance.head.version == instance.snapshot.version:
        refresh(instance, ask=True)
    else:
        store_upgrade(instance)


def refresh(instance: LoadedInstance, *, ask: bool) -> None:
    """With no step, update the title and the projection and, with `ask`, the editors, viewers and excluded."""
    run, values, number = instance.run(SYSTEM), dict[str, Any](), instance.head.number
    if ask and (changes := people.plan(instance, run, values, ask=True)):
        people.save([(number, changes)])
        if changes.are_exclusions:
            state_rows.queue_check(instance)
    if (projection := listing.plan(instance, run, values)) is not None:
        listing.save(instance, number, projection)
    if values:
        instance.mark(**values)


def size_limit(instance: LoadedInstance, run: Run, request: Request | None) -> int | None:
    """The most bytes that a write may leave in the context, or in an intent. A full draft blocks nobody else."""
    limit = get_settings().MAX_BYTES
    if request and request.event is not None:
        if run.actor is SYSTEM and not request.fields:
            return None
        if run.actor.key != instance.head.owner and (run.actor is SYSTEM or not run.may_edit()):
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
    if instance.row:
        instance.row.write_state(config.column)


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
        if not head.uncounted_since:
            values["uncounted_since"] = head.now
    if (memory := memory_of(run.config)) != head.memory:
        values["memory"] = memory
    if run.config.done != head.done:
        values["done"] = run.config.done
    if run.committed and not head.committed:
        values["committed"] = True
    if not head.had_hidden and access.has_had_hidden(machine, head):
        values["had_hidden"] = True
    if head.done and not head.kept:  # a repair may take it out of its final state
        values["kept"] = True
    return values | subject_columns(machine, run.config) if machine.chart.subject else values


def _notes_column(instance: LoadedInstance, run: Run, values: dict[str, Any]) -> dict[str, Any]:
    """The notes are sealed again with every context, so that the key which opens one opens the other."""
    notes, step = dict[str, Any](), run.step(run.machine.root)
    for page in run.machine.pages:
        if note := run.call(page.note, step):
            notes.setdefault(page.field, {}).update(note)
    is_written = "context" in values or notes != instance.notes()
    run.notes = notes
    return {"notes": sealed_notes(notes)} if is_written else {}


def _checks_column(instance: LoadedInstance, checks: str, values: dict[str, Any]) -> dict[str, Any]:
    """Like the notes, they are sealed again with every context. If that gives the same text, they are not written."""
    is_unchanged = instance.content is not None and checks == instance.content.checks
    if is_unchanged and "context" not in values:
        return {}
    sealed = snapshot_store().seal(checks) if checks else None
    return {} if sealed == instance.head.checks else {"checks": sealed}


def _release_files(number: int, write: Write) -> None:
    old, new = write.run.origin.context, write.run.context
    if any(getattr(old, name) != getattr(new, name) for name in write.run.machine.file_fields):
        # Searching the whole context for each key keeps a file that an action has moved to another field.
        keys = set(FILE_KEY.findall(codec.dump(new)))
        files.release(number, write.head.now, files.held(number).keys() - keys)


def _step_columns(machine: Machine, head: Head, run: Run) -> dict[str, Any]:
    values: dict[str, Any] = {"position": head.position + 1}
    if not head.kept and run.actor.key != head.owner and not run.may_edit():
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
    instance: LoadedInstance,
    run: Run,
    planned: state_rows.StateRows,
    token: str,
    limit: int | None,
    request_id: str | None = None,
) -> list[IntentRow]:
    head, rows = instance.head, list[IntentRow]()
    queued: bool | None = None  # whether an ordered intent of this instance is ahead

    def add(
        name: str, payload: str, state: str | None, ordered: bool, due: datetime | None, to: str | None = None
    ) -> None:
        # The key comes from the token, not the position, which a restore from backup would use twice.
        key, version, position = f"{token}-{len(rows)}", run.machine.version, head.position + 1
        rows.append(
            IntentRow(head.chart, version, position, key, name, payload, state, ordered, head.now, due, to, request_id)
        )

    for intent in run.intents:
        handler = handlers.registered.get(intent.stored_name)
        ordered = handler is not None and handler.ordered
        if ordered:
            queued = queued is not None or bool(not instance.is_new and outbox.first_ordered(head.number))
        add(intent.stored_name, payload_of(intent, limit), None, ordered, None if ordered and queued else head.now)
    for state, activity, payload in planned.activities:
        add(activity.outbox_name(head.chart), payload, state, False, head.now)
    for to, event in run.family.told if run.machine.has_family else ():
        add(outbox.TOLD + event.stored_name, payload_of(event, limit), None, False, None, to)
    if head.parent and run.config.done and not head.done:
        add(outbox.NEWS, "{}", None, False, None, head.parent)
    return rows


def payload_of(intent: Any, limit: int | None) -> str:
    try:
        return codec.encode(intent, limit)[0]
    except Refused as refusal:
        # Its fields are the server's own business, so the caller is told no names.
        raise Refused("too-large" if refusal.code == "too-large" else "internal-error") from refusal


def require_subject(instance: LoadedInstance) -> None:
    if instance.row and not instance.row.exists():
        raise Refused("not-found")


def columns_of(head: Head) -> dict[str, Any]:
    columns = head._asdict()
    del columns["number"], columns["now"]
    return columns | {"created_at": head.now, "idle_since": head.now}


def _after_commit(writes: Sequence[Write]) -> None:
    if reporting.crash_hooks and writes[0].request:
        transaction.on_commit(lambda: reporting.crash_point("after_commit"), using=sql.alias())
    work: dict[str, str | None] = {}
    for write in writes:
        for row in write.intents:
            handler = handlers.registered.get(row.name)
            options = handler.options if handler else write.run.machine.activity_options.get(row.name)
            work |= reporting.MESSAGES if row.receiver else {row.name: options and options.queue}
        if any(message.due_at and message.due_at <= write.head.now for message in write.state_rows.messages):
            work |= reporting.MESSAGES
    if work:
        reporting.wake_workers(work)
    for write in writes:
        if write.request:
            reporting.announce_step(write.snapshot, write.request.name, write.request.actor)
