"""Messages. The caller holds the instance's head, which keeps the times of its first message and timer."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from motive_django.models import Message
from motive_django.stores import sql
from motive_django.stores.ports import ERASED
from motive_django.stores.sql import INSTANCE, MESSAGE


class MessageRow(NamedTuple):
    kind: str
    version: int
    name: str
    payload: str
    state: str | None
    actor: str
    request_id: str | None
    digest: str | None
    created_at: datetime
    due_at: datetime | None
    number: int = 0
    attempts: int = 0
    blocked_since: datetime | None = None

    @property
    def has_failed(self) -> bool:
        return bool(self.attempts or self.blocked_since)


def _first(column: str, instance: str) -> str:
    return (
        f"SELECT {column} FROM {MESSAGE} WHERE instance_id = {instance} AND due_at IS NOT NULL "
        "ORDER BY due_at, number LIMIT 1"
    )


def add(instance: int, queued: Iterable[MessageRow]) -> None:
    sql.insert(MESSAGE, ("instance_id", *MessageRow._fields[:-3]), ((instance, *row[:-3]) for row in queued))


def first(instance: int) -> MessageRow | None:
    found = sql.query(_first(sql.names(MessageRow._fields), "%s"), [instance])
    return MessageRow._make(found[0]) if found else None


def pending(instances: list[int]) -> list[tuple[int, MessageRow]]:
    select = (
        f"SELECT instance_id, {sql.names(MessageRow._fields)} FROM {MESSAGE} "
        f"WHERE instance_id IN ({sql.marks(instances)}) AND due_at IS NOT NULL ORDER BY due_at, number"
    )
    return [(row[0], MessageRow._make(row[1:])) for row in sql.query(select, instances)] if instances else []


def digest_of(instance: int, request_id: str) -> str | None:
    select = f"SELECT digest FROM {MESSAGE} WHERE instance_id = %s AND request_id = %s"
    found = sql.query(select, [instance, request_id])
    return found[0][0] if found else None


def change(number: int, **values: Any) -> None:
    sql.execute(f"UPDATE {MESSAGE} SET {sql.equal(values)} WHERE number = %s", [*values.values(), number])


def remove(number: int) -> None:
    sql.execute(f"DELETE FROM {MESSAGE} WHERE number = %s", [number])


def reschedule(instance: int) -> None:
    timer = f"SELECT min(due_at) FROM {MESSAGE} WHERE instance_id = %s AND state IS NOT NULL AND kind = 'timer'"
    ready = _first("coalesce(retry_at, due_at)", "%s")
    sql.execute(f"UPDATE {INSTANCE} SET mail_due = ({ready}), timer_due = ({timer}) WHERE number = %s", [instance] * 3)


def postpone(instance: int, span: timedelta) -> None:
    """Send an instance to the back of the line. This needs no lock: `reschedule` puts the true time back."""
    later, clock = sql.now_plus(span)
    sql.execute(
        f"UPDATE {INSTANCE} SET mail_due = {later} WHERE number = %s AND mail_due IS NOT NULL", [*clock, instance]
    )


def has_events(instance: int) -> bool:
    select = f"SELECT 1 FROM {MESSAGE} WHERE instance_id = %s AND due_at IS NOT NULL AND kind <> 'timer' LIMIT 1"
    return bool(sql.query(select, [instance]))


def ready(versions: Mapping[str, int], limit: int) -> list[tuple[int, str]]:
    """Instances whose first message is ready, and is one that this process is new enough to apply."""
    now, clock = sql.now_plus()
    head, charts = sql.understood(versions, "chart", "version")
    message, _ = sql.understood(versions, "chart", f"({_first('version', 'head.number')})")
    select = (
        f"SELECT number, chart FROM {INSTANCE} head WHERE mail_due <= {now} AND claim_due IS NULL "
        f"AND parked IS NULL AND quarantined IS NULL AND {head} AND {message} ORDER BY mail_due LIMIT {limit}"
    )
    return sql.query(select, [*clock, *charts, *charts])


def delete_old_request_ids(before: datetime, limit: int) -> int:
    chosen = f"SELECT number FROM {MESSAGE} WHERE due_at IS NULL AND created_at <= %s LIMIT %s"
    if not sql.query(chosen, [before, 1]):  # on SQLite, even a DELETE that matches nothing takes the write lock
        return 0
    return sql.execute(f"DELETE FROM {MESSAGE} WHERE number IN ({chosen})", [before, limit])


def first_rows(instance: int, limit: int) -> list[Message]:
    return list(sql.rows(Message).filter(instance=instance, due_at__isnull=False).order_by("due_at", "number")[:limit])


def queued_events(instance: int, but: str) -> list[str]:
    """The names of the queued events and outcomes, except those that one actor sent."""
    queued = sql.rows(Message).filter(instance=instance, due_at__isnull=False).exclude(kind="timer")
    return list(queued.exclude(actor=but).order_by("number").values_list("name", flat=True))


def delete_sent_by(instance: int, person: str) -> list[str]:
    """Delete a person's queued commands, and give their names. A row that only keeps a request id taken stays."""
    sent = sql.rows(Message).filter(instance=instance, actor=person)
    names = list(sent.values_list("name", flat=True))
    sent.filter(due_at__isnull=False).delete()
    sent.update(actor=ERASED)
    return names
