"""Moving told events from the outboxes of their senders to the mailboxes of their receivers."""

from collections.abc import Collection, Mapping

from motive_django.chart import registry
from motive_django.chart.definition import SYSTEM
from motive_django.services.step import family, locking, quarantine, reporting
from motive_django.stores import Head, instances, messages, outbox, snapshot_store
from motive_django.stores.messages import MessageRow
from motive_django.stores.outbox import NEWS, TOLD, ToldRow

RECEIVERS = 100  # in one transaction, since each of their heads may hold a megabyte
ROWS = 1000  # in one transaction


def move(refs: Collection[str]) -> int:
    """Move what was told to those of these instances that nobody has locked. Gives how many events that was.

    No sender is locked, so two instances can tell each other at the same moment.
    """
    with locking.atomic():
        heads = {head.ref: head for head in snapshot_store().read_many(instances.lock_free(refs, "ref"))}
        reporting.crash_point("after_lock")
        locked = instances.numbers_by_ref(refs).keys() - heads.keys() if len(heads) < len(refs) else set()
        versions = registry.versions()
        newer = {ref for ref, head in heads.items() if head.version > versions.get(head.chart, head.version)}
        rows = _movable(outbox.told_to({*refs} - locked - newer, ROWS))
        if not rows:
            return 0
        _queue(rows, heads)
        reporting.crash_point("before_commit")
    reporting.crash_point("after_commit")
    return len(rows)


def move_ahead_of(timer: MessageRow, receiver: Head) -> bool:
    """Move what a locked instance was told before its timer came due, so that a late worker changes no outcome."""
    rows = outbox.told_to([receiver.ref], ROWS)
    if any(timer.due_at and row.created_at < timer.due_at for row in rows) and (rows := _movable(rows)):
        _queue(rows, {receiver.ref: receiver})
        return True
    return False


def _queue(rows: list[ToldRow], heads: Mapping[str, Head]) -> None:
    queued = [(heads[row.receiver].number, m) for row in rows if (m := _message(row, heads.get(row.receiver)))]
    reporting.crash_point("before_write")
    messages.add(queued)
    outbox.remove([row.number for row in rows])
    messages.reschedule(*{number for number, _ in queued})


def _movable(rows: list[ToldRow]) -> list[ToldRow]:
    """A row that is locked, or too new for this process, holds back the later ones of the same two instances."""
    free, versions = outbox.lock_free([row.number for row in rows]), registry.versions()
    movable, held_back = [], set()
    for row in rows:
        if row.number not in free or row.version > versions.get(row.chart, 0):
            held_back.add((row.sender, row.receiver))
        elif (row.sender, row.receiver) not in held_back:
            movable.append(row)
    return movable


def _message(row: ToldRow, receiver: Head | None) -> MessageRow | None:
    """The message for the receiver's mailbox. An event that cannot be delivered gives None, and leaves a record."""
    told_at = min(row.created_at, receiver.now) if receiver else row.created_at
    if row.name == NEWS:
        return family.news(receiver, row.sender, told_at) if receiver else None
    name = row.name.removeprefix(TOLD)
    if receiver is None:
        why = f"{name} was told to {row.receiver}, and there is no such instance."
        reporting.record(row.chart, row.sender, "undelivered", why, target=name, content=row.payload, open=True)
        return None
    machine = registry.find(receiver.chart)
    version = machine.version if machine else receiver.version
    message = MessageRow("event", version, name, row.payload, None, SYSTEM.key, None, None, receiver.now, told_at)
    try:
        if machine:
            quarantine.read_message(machine, message)
    except Exception as error:
        # In the mailbox it would quarantine the receiver, for what is the sender's mistake.
        why = f"{row.chart} {row.sender} told it {name}, which it cannot read. {reporting.without_values(error)}"
        reporting.record(receiver.chart, receiver.ref, "dropped", why, target=name, content=row.payload, open=True)
        return None
    return message
