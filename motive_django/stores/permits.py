"""What the workers together have used of each `limit` and `rate`, and the leases that they keep on locked rows."""

from datetime import datetime, timedelta
from hashlib import sha256

from django.db.models import Min

from motive_django.models import Permit
from motive_django.stores import sql

PERMIT = Permit._meta.db_table


def try_lock(name: str) -> bool:
    """Keep other workers from taking permits of this name until the transaction ends. SQLite has one writer."""
    key = int.from_bytes(sha256(f"motive {name}".encode()).digest()[:8], signed=True)
    return not sql.is_postgres() or bool(sql.query("SELECT pg_try_advisory_xact_lock(%s)", [key])[0][0])


def used(name: str, except_by: str = "") -> int:
    now, clock = sql.now_plus()
    select = f'SELECT coalesce(sum("count"), 0) FROM {PERMIT} WHERE name = %s AND holder <> %s AND "until" > {now}'
    return int(sql.query(select, [name, except_by, *clock])[0][0])


def holders(name: str) -> sql.Statement:
    """A subquery for those whose permit of this name has not run out."""
    now, clock = sql.now_plus()
    return f'SELECT holder FROM {PERMIT} WHERE name = %s AND "until" > {now}', [name, *clock]


def hold(name: str, holder: str, count: int, span: timedelta) -> None:
    until, clock = sql.now_plus(span)
    sql.execute(
        f'INSERT INTO {PERMIT} (name, holder, "count", "until") VALUES (%s, %s, %s, {until}) '
        'ON CONFLICT (name, holder) DO UPDATE SET "count" = excluded."count", "until" = excluded."until"',
        [name, holder, count, *clock],
    )


def next_free(after: datetime) -> datetime | None:
    return sql.rows(Permit).filter(until__gt=after, count__gt=0).aggregate(at=Min("until"))["at"]  # type: ignore[no-any-return]


def delete_expired(now: datetime) -> None:
    expired = sql.rows(Permit).filter(until__lte=now)
    if expired.exists():  # on SQLite, even a DELETE that matches nothing takes the write lock
        expired.delete()
