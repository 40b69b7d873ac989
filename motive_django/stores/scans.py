"""The scanner's lease."""

from datetime import datetime, timedelta
from secrets import token_hex
from typing import Any

from motive_django.models import Scanner
from motive_django.stores import sql


def acquire(token: str, lease: timedelta, *, force: bool) -> Scanner | None:
    now, fence = sql.now(), token_hex(12)
    row = sql.rows(Scanner).filter(token=token)
    known = row.first()
    if known is None:
        fresh = Scanner(token=token, due_at=now, seen_at=now, survey_at=now)
        sql.rows(Scanner).bulk_create([fresh], ignore_conflicts=True)
    elif known.due_at > now and not force:
        return None
    free = row if force else row.filter(due_at__lte=now)
    taken = free.update(fence=fence, due_at=now + lease, seen_at=now)
    return row.filter(fence=fence).first() if taken else None


def save(scanner: Scanner, **values: Any) -> bool:
    """Write progress, unless another process has taken the lease since."""
    return bool(sql.rows(Scanner).filter(token=scanner.token, fence=scanner.fence).update(**values))


def is_ready(token: str) -> bool:
    return sql.rows(Scanner).filter(token=token, ready=True).exists()


def forget_tokens(before: datetime) -> None:
    sql.rows(Scanner).filter(seen_at__lte=before).delete()
