"""What the workers have used of each `limit` and `rate`, their leases on locked rows, and their stalled handlers."""

from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any

from django.db.models import Min, QuerySet

from motive_django.models import Permit
from motive_django.stores import sql

PERMIT = Permit._meta.db_table
STALLED = "stalled"  # the name of the permits whose holders are the handlers that hang
SLICES = 100  # of a rate's period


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


def stalled(now: datetime) -> QuerySet[Permit, Any]:
    """A subquery for the names, as the outbox has them, whose running jobs do not end."""
    return sql.rows(Permit).filter(name=STALLED, until__gt=now).values("holder")


def hold(name: str, holder: str, count: int, span: timedelta) -> None:
    """Set how many a holder has, and for how long from now."""
    until, clock = sql.now_plus(span)
    sql.execute(
        f'INSERT INTO {PERMIT} (name, holder, "count", "until") VALUES (%s, %s, %s, {until}) '
        'ON CONFLICT (name, holder) DO UPDATE SET "count" = excluded."count", "until" = excluded."until"',
        [name, holder, count, *clock],
    )


def count_starts(name: str, lease: str, starts: int, period: timedelta) -> None:
    """Replace the permit that a lease took by one for those of its jobs that really started.

    Those of one slice of the period share a row, which lasts as long as the latest. So `used` adds up few rows.
    """
    moment = datetime.now(UTC) + sql.clock_offset
    slice_seconds = (period / SLICES).total_seconds()
    holder = f"slice {int(moment.timestamp() // slice_seconds)}"
    until, clock = sql.now_plus(period)
    add = (
        f'INSERT INTO {PERMIT} (name, holder, "count", "until") VALUES (%s, %s, %s, {until}) '
        f'ON CONFLICT (name, holder) DO UPDATE SET "count" = {PERMIT}."count" + excluded."count", '
        '"until" = excluded."until"'
    )
    with sql.together():
        if starts:
            sql.later(add, [name, holder, starts, *clock], prepare=False)
        sql.later(f"DELETE FROM {PERMIT} WHERE name = %s AND holder = %s", [name, lease], prepare=False)


def next_free(after: datetime) -> datetime | None:
    return sql.rows(Permit).filter(until__gt=after, count__gt=0).aggregate(at=Min("until"))["at"]  # type: ignore[no-any-return]


def delete_expired(now: datetime) -> None:
    expired = sql.rows(Permit).filter(until__lte=now)
    if expired.exists():  # on SQLite, even a DELETE that matches nothing takes the write lock
        expired.delete()
