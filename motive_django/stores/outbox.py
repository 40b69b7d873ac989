"""The outbox as a queue. Every statement that settles a row checks its fence."""

import json
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from secrets import token_hex
from typing import NamedTuple

from django.db.models import Q, QuerySet

from motive_django.fields import parse_call
from motive_django.models import OutboxIntent
from motive_django.stores import sql
from motive_django.stores.ports import ERASED
from motive_django.stores.sql import INSTANCE, OUTBOX, Statement


class Due(NamedTuple):
    name: str
    lapsed: bool  # the oldest due row was claimed, and its lease ran out


class LeasedRow(NamedTuple):
    number: int
    instance_id: int
    chart: str
    version: int
    position: int
    key: str
    payload: str
    state: str | None
    ordered: bool
    attempts: int
    identity: str  # the instance's ref, id and owner, with spaces between


RETURNING = (
    f"{sql.names(LeasedRow._fields[:-1])}, "
    f"(SELECT ref || ' ' || id || ' ' || owner FROM {INSTANCE} head WHERE head.number = instance_id)"
)


def due(names: Sequence[str], versions: Mapping[str, int]) -> list[Due]:
    """The names that have due rows, the longest waiting first. It costs one index probe for each name."""
    if not names:
        return []
    now, clock = sql.now_plus()
    known, charts = sql.understood(versions, "chart", "version")
    oldest = (
        f"SELECT number FROM {OUTBOX} WHERE name = lane.column1 AND due_at <= {now} AND {_mostly(known)} "
        "ORDER BY due_at, number LIMIT 1"
    )
    select = (
        f"SELECT name, fence IS NOT NULL FROM (VALUES {', '.join(['(%s)'] * len(names))}) AS lane "
        f"JOIN {OUTBOX} ON number = ({oldest}) ORDER BY due_at, number"
    )
    return list(map(Due._make, sql.query(select, [*names, *clock, *charts])))


def lease(name: str, limit: int, lease: timedelta, versions: Mapping[str, int]) -> tuple[str, list[LeasedRow]]:
    """Claim due rows under a new fence. Only a row that is claimed alone spends an attempt by that.

    Rows whose lease lapsed are claimed alone, so that a handler which kills its process is found out.
    """
    fence = token_hex(12)
    (now, clock), (end, span) = sql.now_plus(), sql.now_plus(lease)
    known, charts = sql.understood(versions, "chart", "version")
    wanted = _mostly(f"{known} AND fence IS NULL" if limit > 1 else known)
    # In a plain subquery, LIMIT with SKIP LOCKED can claim more than its limit.
    # A limit that the planner cannot see makes it prefer the plan with the quickest first row.
    update = (
        f"WITH picked AS MATERIALIZED (SELECT number FROM {OUTBOX} WHERE name = %s AND due_at <= {now} "
        f"AND {wanted} ORDER BY due_at, number LIMIT (SELECT CAST(%s AS integer))"
        f"{' FOR UPDATE SKIP LOCKED' if sql.is_postgres() else ''}) "
        f"UPDATE {OUTBOX} SET fence = %s, due_at = {end}, troubled = (troubled OR fence IS NOT NULL), "
        "attempts = attempts + CASE (SELECT count(*) FROM picked) WHEN 1 THEN 1 ELSE 0 END "
        f"WHERE number {_among('SELECT number FROM picked')} RETURNING {RETURNING}"
    )
    return fence, sorted(map(LeasedRow._make, sql.query(update, [name, *clock, *charts, limit, fence, *span])))


def extend(numbers: Collection[int], fence: str, lease: timedelta) -> None:
    end, span = sql.now_plus(lease)
    sql.execute(*_held(f"UPDATE {OUTBOX} SET due_at = {end}", numbers, fence, *span))


def hand_back(numbers: Collection[int], fence: str) -> None:
    sql.execute(*_held(f"UPDATE {OUTBOX} SET fence = NULL, due_at = created_at", numbers, fence))


def settle(numbers: Collection[int], fence: str) -> int:
    return sql.execute(*_held(f"DELETE FROM {OUTBOX}", numbers, fence))


def fail(number: int, fence: str, attempts: int, retry_in: timedelta | None) -> bool:
    """Count a failed attempt. With no time to retry in, the intent is exhausted."""
    when, span = ("NULL", ()) if retry_in is None else sql.now_plus(retry_in)
    update = f"UPDATE {OUTBOX} SET fence = NULL, due_at = {when}, attempts = %s, troubled = %s, exhausted = %s"
    return bool(sql.execute(*_held(update, [number], fence, *span, attempts, True, retry_in is None)))


def state_of(number: int, fence: str) -> str | None:
    """The state that a claimed activity belongs to, unless it was cancelled or taken over."""
    found = sql.query(*_held(f"SELECT state FROM {OUTBOX}", [number], fence))
    return found[0][0] if found else None


def has_any(instance: int) -> bool:
    return bool(sql.query(f"SELECT 1 FROM {OUTBOX} WHERE instance_id = %s LIMIT 1", [instance]))


def first_ordered(instance: int) -> int | None:
    select = f"SELECT number FROM {OUTBOX} WHERE instance_id = %s AND ordered = %s ORDER BY number LIMIT 1"
    found = sql.query(select, [instance, True])
    return found[0][0] if found else None


def promote(instance: int) -> None:
    """Let the first ordered intent go. The caller holds the head, so that no step queues one unseen."""
    if (first := first_ordered(instance)) is not None:
        update = f"UPDATE {OUTBOX} SET due_at = created_at WHERE number = %s AND due_at IS NULL AND NOT exhausted"
        sql.execute(update, [first])
    else:
        # A REPEATABLE READ step that still sees the settled intent must fail, or it would queue behind nothing.
        sql.execute(f"UPDATE {INSTANCE} SET done = done WHERE number = %s", [instance])


def oldest_activity(instance: int) -> int | None:
    select = f'SELECT min("position") FROM {OUTBOX} WHERE instance_id = %s AND state IS NOT NULL'
    return sql.query(select, [instance])[0][0]  # type: ignore[no-any-return]


def _held(statement: str, numbers: Collection[int], fence: str, *params: object) -> Statement:
    """Narrow a statement to the rows that are still under this fence."""
    if sql.is_postgres():  # one text for any number of rows, so that it is prepared once
        array = f"{{{','.join(map(str, numbers))}}}"
        return f"{statement} WHERE number = ANY(%s::bigint[]) AND fence = %s", [*params, array, fence]
    return f"{statement} WHERE number IN ({sql.marks(numbers)}) AND fence = %s", [*params, *numbers, fence]


def _mostly(condition: str) -> str:
    # The planner takes this form to keep nearly every row. Expecting few, it would read and sort a whole backlog.
    return f"CASE WHEN {condition} THEN 1 END IS NOT NULL"


def _among(select: str) -> str:
    # An array keeps PostgreSQL on the primary key, however stale its statistics of this churning table.
    return f"= ANY(ARRAY({select}))" if sql.is_postgres() else f"IN ({select})"


def of_instance(instance: int, key: str | None = None) -> QuerySet[OutboxIntent]:
    return sql.rows(OutboxIntent).filter(instance=instance, **({} if key is None else {"key": key}))


def exhausted(instance: int) -> QuerySet[OutboxIntent]:
    return of_instance(instance).filter(troubled=True, exhausted=True)


def retry(rows: QuerySet[OutboxIntent], now: datetime) -> int:
    """Make the intents that failed due now, with all their attempts."""
    return rows.filter(troubled=True, fence=None).update(attempts=0, exhausted=False, due_at=now)


def delete_idle(rows: QuerySet[OutboxIntent], now: datetime) -> list[OutboxIntent]:
    """Delete and give those intents that no worker is delivering."""
    idle = list(rows.filter(Q(fence=None) | Q(due_at__lte=now)).select_for_update())
    for row in idle:
        sql.rows(OutboxIntent).filter(number=row.number).delete()
    return idle


def first_rows(instance: int, limit: int) -> list[OutboxIntent]:
    """Those that failed, then the others."""
    failed = of_instance(instance).filter(troubled=True).order_by("-exhausted")[:limit]
    others = of_instance(instance).filter(troubled=False).order_by("ordered", "number")[:limit]
    return [*failed, *others][:limit]


def anonymise_activities(instance: int, person: str) -> list[str]:
    """They will run without the command that started them. Gives their keys."""
    keys = []
    for row in of_instance(instance).filter(state__isnull=False):
        if (task := parse_call(row.payload)).get("actor") == person:
            payload = json.dumps(task | {"actor": ERASED, "event": None, "payload": None})
            of_instance(instance, row.key).update(payload=payload)
            keys.append(row.key)
    return keys
