"""The scanner's lease and progress.

On SQLite, any write can fail another transaction that has only read so far. So once the site is ready, a turn there
takes no lease, which only spares workers double work, and its progress stays in memory until the next heartbeat.
"""

from datetime import datetime, timedelta
from secrets import token_hex
from typing import Any

from motive_django.models import Scanner
from motive_django.stores import sql

HEARTBEAT = timedelta(seconds=30)  # half of the silence that monitoring allows
PROGRESS = ("cursor", "surveyed", "passed_at", "survey_at", "read_since", "read_cursor")

_unsaved: dict[str, dict[str, Any]] = {}  # by token: the `seen_at` of its row, and this process's progress since


def acquire(token: str, lease: timedelta, *, force: bool) -> Scanner | None:
    """Take a turn for the workers with this deployment hash. None means that it is too soon, or another has it."""
    now, fence = sql.now(), token_hex(12)
    row = sql.rows(Scanner).filter(token=token)
    known = row.first()
    if known is None:
        fresh = Scanner(token=token, due_at=now, seen_at=now, survey_at=now)
        sql.rows(Scanner).bulk_create([fresh], ignore_conflicts=True)
    elif known.due_at > now and not force:
        return None
    elif known.ready and known.fence is None and not force and not sql.is_postgres():
        return _without_lease(known, now)
    free = row if force else row.filter(due_at__lte=now)
    taken = free.update(fence=fence, due_at=now + lease, seen_at=now)
    return row.filter(fence=fence).first() if taken else None


def _without_lease(scanner: Scanner, now: datetime) -> Scanner:
    unsaved = _unsaved.get(scanner.token, {})
    if unsaved.get("seen_at") != scanner.seen_at:  # another process has written since, so go on from there
        unsaved = _unsaved[scanner.token] = {"seen_at": scanner.seen_at}
    if now - scanner.seen_at >= HEARTBEAT:
        unsaved["seen_at"] = now
        sql.rows(Scanner).filter(token=scanner.token, seen_at=scanner.seen_at, ready=True).update(**unsaved)
    for name, value in (unsaved | {"seen_at": now}).items():
        setattr(scanner, name, value)
    return scanner


def save(scanner: Scanner, **values: Any) -> bool:
    """Record progress, unless another process has taken the lease since. A loss of readiness is written at once."""
    if scanner.fence is None and values.get("ready", True):
        _unsaved[scanner.token].update({name: values[name] for name in PROGRESS if name in values})
        return True
    return bool(sql.rows(Scanner).filter(token=scanner.token, fence=scanner.fence).update(**values))


def last_seen() -> datetime | None:
    return sql.rows(Scanner).order_by("seen_at").values_list("seen_at", flat=True).last()


def passed_at(token: str) -> datetime | None:
    return sql.rows(Scanner).filter(token=token).values_list("passed_at", flat=True).first()


def is_ready(token: str) -> bool:
    return sql.rows(Scanner).filter(token=token, ready=True).exists()


def delete_old(before: datetime) -> None:
    old = sql.rows(Scanner).filter(seen_at__lte=before)
    if old.exists():  # on SQLite, even a DELETE that matches nothing takes the write lock
        old.delete()
