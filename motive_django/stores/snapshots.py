"""The default SnapshotStore: one locking read, and one write of head, diary and outbox."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal

from motive_django.models import Instance
from motive_django.stores import sql
from motive_django.stores.ports import DiaryRow, Head, IntentRow, Lock
from motive_django.stores.sql import ASSIGNMENT, DIARY, INSTANCE, MESSAGE, OUTBOX, Statement

# A prepared statement fails if the type of a result changes, as it would when a migration lengthens a column.
COLUMNS = ", ".join(
    f'CAST("{name}" AS text)' if getattr(Instance._meta.get_field(name), "max_length", None) else f'"{name}"'
    for name in Head._fields[:-1]
)
LOCKS = {None: "", "wait": " FOR UPDATE", "skip": " FOR UPDATE SKIP LOCKED"}
ENTRY = f"INSERT INTO {DIARY} (instance_id, {sql.names(DiaryRow._fields)}) SELECT number, {sql.marks(DiaryRow._fields)}"
FIRST_ENTRY = f"{ENTRY} FROM {{previous}} RETURNING instance_id AS number"


class DjangoSnapshotStore:
    def read(self, key: Mapping[str, Any], lock: Lock = None) -> Head | None:
        heads = self._select(_where(tuple(key)), list(key.values()), lock, prepare=True)
        return heads[0] if heads else None

    def read_many(self, numbers: Sequence[int]) -> list[Head]:
        return sorted(self._select(f"number IN ({sql.marks(numbers)})", numbers, None)) if numbers else []

    def create(
        self, values: Mapping[str, Any], entry: DiaryRow | None = None, intents: Sequence[IntentRow] = ()
    ) -> int | Literal[False]:
        statements: list[Statement] = [(_insert(tuple(values)), list(values.values()))]
        return self._write(statements + ([(FIRST_ENTRY, entry)] if entry else []), intents) or False

    def update(
        self, head: Head, values: Mapping[str, Any], entry: DiaryRow | None = None, intents: Sequence[IntentRow] = ()
    ) -> bool:
        guard = [head.number, head.token]
        if entry is None:
            statements: list[Statement] = [(_update(tuple(values), False), [*values.values(), *guard])]
        else:
            # The diary goes first: its unique indexes decide whether the step happens.
            statements = [
                (_next_entry(sql.is_postgres()), [*entry, *guard]),
                (_update(tuple(values), True), list(values.values())),
            ]
        return self._write(statements, intents) is not None

    def delete(self, head: Head) -> bool:
        # The foreign keys are deferred, so the head, which holds the token, can go first.
        if not sql.execute(f"DELETE FROM {INSTANCE} WHERE number = %s AND token = %s", [head.number, head.token]):
            return False
        for table in (DIARY, OUTBOX, MESSAGE, ASSIGNMENT):
            sql.execute(f"DELETE FROM {table} WHERE instance_id = %s", [head.number])
        return True

    def seal(self, text: str) -> str:
        return text

    def unseal(self, sealed: str) -> str:
        return sealed

    def _select(self, where: str, params: Sequence[Any], lock: Lock, prepare: bool = False) -> list[Head]:
        db = sql.connection()
        select = f"SELECT {COLUMNS} FROM {INSTANCE} WHERE {where}"
        if db.vendor != "postgresql":
            found = sql.query(select, params, db)
            return [Head._make((*row, datetime.now(UTC) + sql.clock_offset)) for row in found]
        # Outside the subquery, the clock is read after the wait for the lock.
        select = f"SELECT *, clock_timestamp() FROM ({select}{LOCKS[lock]}) head"
        found = sql.query(select, params, db, prepare=prepare)
        return [Head._make((*row[:-1], row[-1] + sql.clock_offset)) for row in found]

    def _write(self, statements: list[Statement], intents: Sequence[IntentRow]) -> int | None:
        first, rest = intents[: sql.ROWS_PER_INSERT], intents[sql.ROWS_PER_INSERT :]
        if first:
            statements.append((_outbox(len(first), sql.is_postgres()), [v for row in first for v in row]))
        number = sql.chain(statements)
        if number is not None and rest:
            sql.insert(OUTBOX, ("instance_id", *IntentRow._fields), ((number, *row) for row in rest))
        return number


@lru_cache(16)
def _where(columns: tuple[str, ...]) -> str:
    return sql.equal(columns, " AND ")


@lru_cache(16)
def _insert(columns: tuple[str, ...]) -> str:
    return (
        f"INSERT INTO {INSTANCE} ({sql.names(columns)}) VALUES ({sql.marks(columns)}) "
        "ON CONFLICT DO NOTHING RETURNING number"
    )


@lru_cache(2)
def _next_entry(postgres: bool) -> str:
    return (
        f"{ENTRY} FROM {INSTANCE} WHERE number = %s AND token = %s{' FOR UPDATE' if postgres else ''} "
        "ON CONFLICT DO NOTHING RETURNING instance_id AS number"
    )


@lru_cache(256)
def _update(columns: tuple[str, ...], after_entry: bool) -> str:
    where = "number = (SELECT number FROM {previous})" if after_entry else "number = %s AND token = %s"
    return f"UPDATE {INSTANCE} SET {sql.equal(columns)} WHERE {where} RETURNING number"


@lru_cache(64)
def _outbox(count: int, postgres: bool) -> str:
    if count == 1:
        source = f"{sql.marks(IntentRow._fields)} FROM {{previous}}"
    else:
        # In VALUES, a column of nulls would be taken for text.
        row = f"({sql.marks(IntentRow._fields)}{'::timestamptz' if postgres else ''})"
        source = f"intent.* FROM {{previous}}, (VALUES {', '.join([row] * count)}) AS intent"
    columns = sql.names(IntentRow._fields)
    return f"INSERT INTO {OUTBOX} (instance_id, {columns}) SELECT number, {source} RETURNING instance_id"
