"""The rows in which a parent keeps its children. The caller of each write holds the parent's head."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from motive_django.chart.definition import Ref
from motive_django.chart.definition.family import KnownChild, NewChild
from motive_django.stores import sql
from motive_django.stores.sql import CHILD, INSTANCE

WITH_HEADS = f"{CHILD} child JOIN {INSTANCE} head ON head.ref = child.ref"
OF_PARENT = f"child.instance_id = (SELECT number FROM {INSTANCE} WHERE ref = %s)"


class Awaited(NamedTuple):
    """A child that its parent has not counted as finished yet."""

    ref: str
    state: str  # of the parent
    chart: str
    key: str
    head_number: int | None  # None if the child is gone


def add(rows: Iterable[tuple[int, str, NewChild]]) -> None:
    """Each comes with its parent's number and state. One that is adopted has a row already."""
    values = ((parent, child.ref, child.chart, child.key, state, True) for parent, state, child in rows)
    adopt = "ON CONFLICT (ref) DO UPDATE SET state = excluded.state, waiting = TRUE"
    sql.insert(CHILD, ("instance_id", "ref", "chart", "key", "state", "waiting"), values, adopt)


def of_state(parent: str, state: str) -> list[KnownChild]:
    select = (
        f'SELECT child.chart, "key", child.ref, head.done FROM {WITH_HEADS} '
        f"WHERE {OF_PARENT} AND child.state = %s ORDER BY child.number"
    )
    return [
        KnownChild(chart, key, Ref(ref), bool(done)) for chart, key, ref, done in sql.query(select, [parent, state])
    ]


def of_chart(parent: str, chart: str) -> dict[str, Ref]:
    select = f'SELECT "key", child.ref FROM {WITH_HEADS} WHERE {OF_PARENT} AND child.chart = %s'
    return {key: Ref(ref) for key, ref in sql.query(select, [parent, chart])}


def page(parent: int, after: int, limit: int | None) -> list[tuple[int, str, str, str, str, str, bool]]:
    """The number, key, chart, id, ref, state and `done` of each child that still exists, oldest first."""
    select = (
        f'SELECT child.number, "key", child.chart, head.id, child.ref, head.state, head.done FROM {WITH_HEADS} '
        "WHERE child.instance_id = %s AND child.number > %s ORDER BY child.number LIMIT %s"
    )
    return sql.query(select, [parent, after, 2**62 if limit is None else limit])


def descendants(parent: int) -> Iterator[str]:
    """Their refs, each after its parent's. A child's own children are read once the caller has dealt with it."""
    pending = [parent]
    while pending:
        where, params = sql.among("child.instance_id", pending)
        found = sql.query(f"SELECT child.ref, head.number FROM {WITH_HEADS} WHERE {where} ORDER BY head.number", params)
        yield from (ref for ref, _ in found)
        pending = [number for _, number in found]


def spawning_states(refs: Collection[str]) -> set[str]:
    """The active states that have started these children."""
    where, params = sql.among("ref", refs)
    return {state for (state,) in sql.query(f"SELECT state FROM {CHILD} WHERE {where}", params) if state is not None}


def awaited(refs: Collection[str]) -> dict[str, Awaited]:
    where, params = sql.among("ref", refs)
    return {child.ref: child for child in _awaited(f"{where} AND {sql.mostly('waiting')}", params)}


def vanished(parents: Collection[int]) -> dict[int, list[Awaited]]:
    """By parent, the awaited children that no longer exist."""
    where, params = sql.among("instance_id", parents)
    gone = f"waiting AND NOT EXISTS (SELECT 1 FROM {INSTANCE} head WHERE head.ref = child.ref)"
    found = sql.query(f"SELECT DISTINCT instance_id FROM {CHILD} child WHERE {where} AND {gone}", params)
    return {parent: _awaited(f"instance_id = %s AND {gone}", [parent]) for (parent,) in found}


def _awaited(where: str, params: Iterable[object]) -> list[Awaited]:
    head = f"SELECT number FROM {INSTANCE} head WHERE head.ref = child.ref"
    select = f'SELECT ref, state, chart, "key", ({head}) FROM {CHILD} child WHERE {where}'
    return list(map(Awaited._make, sql.query(select, list(params))))


def stop_waiting(refs: Collection[str]) -> None:
    where, params = sql.among("ref", refs)
    sql.execute(f"UPDATE {CHILD} SET waiting = FALSE WHERE {where}", params)


def is_waiting(parent: int, state: str, chart: str) -> bool:
    # The order keeps PostgreSQL on the index, which it would pass over in the hope of an early match in the table.
    where = "instance_id >= %s AND instance_id <= %s AND state = %s AND chart = %s AND waiting"
    select = f"SELECT 1 FROM {CHILD} WHERE {where} ORDER BY instance_id, state, chart LIMIT 1"
    return bool(sql.query(select, [parent, parent, state, chart]))
