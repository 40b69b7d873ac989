"""The rows that belong to an active state: timers, activities, their outcomes, and assignments."""

from collections.abc import Collection, Iterable

from motive_django.stores import sql
from motive_django.stores.sql import ASSIGNMENT, MESSAGE, OUTBOX

LIVE = {MESSAGE: "state IS NOT NULL", OUTBOX: "NOT ordered AND state IS NOT NULL", ASSIGNMENT: '"open"'}


def cancel(table: str, instance: int, states: Collection[str]) -> None:
    if states:
        verb = f'UPDATE {table} SET "open" = FALSE' if table == ASSIGNMENT else f"DELETE FROM {table}"
        where = f"instance_id = %s AND {LIVE[table]} AND state IN ({sql.marks(states)})"
        sql.execute(f"{verb} WHERE {where}", [instance, *states])


def assign(instance: int, assignments: Iterable[tuple[str, str]]) -> None:
    rows = ((instance, state, assignee, True) for state, assignee in assignments)
    reopen = 'ON CONFLICT (instance_id, assignee, state) DO UPDATE SET "open" = TRUE'
    sql.insert(ASSIGNMENT, ("instance_id", "state", "assignee", "open"), rows, reopen)


def states(instance: int) -> list[str]:
    """The states that have live rows, in the order in which they were armed."""
    found = (
        sql.query(f"SELECT state FROM {table} WHERE instance_id = %s AND {live} ORDER BY {order}", [instance])
        for (table, live), order in zip(LIVE.items(), ("number", "number", "state"), strict=True)
    )
    return list(dict.fromkeys(state for rows in found for (state,) in rows))


def rename(instance: int, old: str, new: str) -> None:
    sql.execute(
        f"DELETE FROM {ASSIGNMENT} WHERE instance_id = %s AND state = %s AND assignee IN "
        f'(SELECT assignee FROM {ASSIGNMENT} WHERE instance_id = %s AND state = %s AND "open")',
        [instance, new, instance, old],
    )
    for table, live in LIVE.items():
        update = f"UPDATE {table} SET state = %s WHERE instance_id = %s AND {live} AND state = %s"
        sql.execute(update, [new, instance, old])
