"""The connection, the clock, and the few places where PostgreSQL and SQLite differ.

Hot statements are written out: the ORM would spend longer compiling them than the database running them.
Each gets its own `connection.cursor()`, which is where a back end chooses the schema and a tracer listens.
"""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache, partial
from itertools import islice
from typing import Any, TypeVar

from django.db import DatabaseError, connections, router
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper
from django.db.models import Model, QuerySet
from pydantic_core import to_json

from motive_django import models
from motive_django.stores.sql import prepared

M = TypeVar("M", bound=Model)
T = TypeVar("T")
Statement = tuple[str, Sequence[Any]]

INSTANCE = models.Instance._meta.db_table
DIARY = models.DiaryEntry._meta.db_table
OUTBOX = models.OutboxIntent._meta.db_table
MESSAGE = models.Message._meta.db_table
CHILD = models.Child._meta.db_table
CLAIM = models.EffectClaim._meta.db_table
ASSIGNMENT = models.Assignment._meta.db_table
PARTICIPANT = models.Participant._meta.db_table
UNDEFINED_TABLE = "42P01"
TIMESTAMPTZ = 1184  # the OID of that type
ROWS_PER_INSERT = 200  # keeps a statement under both databases' limits on parameters
# Beyond a few rows, one parameter of JSON costs a fraction of what a parameter for each value would.
FEW_ROWS, ROWS_PER_JSON = 4, 1000
JSON_ROWS = "json_populate_recordset(NULL::{}, %s) AS given"
SQLITE_BUSY_TIMEOUT_MS = 60_000  # SQLite's lock is not fair: busy writers can starve one past the usual 5 s

clock_offset = timedelta(0)  # moved only by testing.travel


def alias() -> str:
    return router.db_for_write(models.Instance)


def connection() -> BaseDatabaseWrapper:
    return connections[alias()]


def schema_keeper() -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Wraps functions so that they run in the present schema of django-tenants, on whichever thread."""
    tenant = getattr(connection(), "tenant", None)

    def switch(fn: Callable[..., T], *arguments: Any) -> T:
        connection().set_tenant(tenant)  # type: ignore[attr-defined]
        return fn(*arguments)

    return lambda fn: fn if tenant is None else partial(switch, fn)


def rows(model: type[M]) -> QuerySet[M]:
    """Reads use the alias of writes too: a replica may not have the last step yet."""
    return model._base_manager.using(alias())


def is_postgres() -> bool:
    return connection().vendor == "postgresql"


def query(
    sql: str, params: Sequence[Any] = (), db: BaseDatabaseWrapper | None = None, *, prepare: bool = False
) -> list[Any]:
    """Give the rows. `prepare` is for a frequent statement with parameters, whose best plan does not depend on them."""
    db = db or connection()
    with db.cursor() as cursor:
        if db.vendor == "postgresql":
            cursor.adapters.register_loader(TIMESTAMPTZ, _time_loader())
        _run(db, cursor, sql, params, prepare)
        found = cursor.fetchall()
    return [tuple([_in_utc(v, db) if type(v) is datetime else v for v in row]) for row in found]


@cache
def _time_loader() -> Any:
    """psycopg's own, which reads a time's offset. Django's is hours out after a `SET TIME ZONE`."""
    import psycopg  # installed only where PostgreSQL is used

    return psycopg.adapters.get_loader(TIMESTAMPTZ, psycopg.pq.Format.TEXT)


def _in_utc(moment: datetime, db: BaseDatabaseWrapper) -> datetime:
    """In a zone with summer time, Python adds and compares by the wall clock."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=db.timezone)).astimezone(UTC)


def execute(sql: str, params: Sequence[Any] = ()) -> int:
    db = connection()
    with db.cursor() as cursor:
        _run(db, cursor, sql, params)
        return int(cursor.rowcount)


def _run(
    db: BaseDatabaseWrapper, cursor: CursorWrapper, sql: str, params: Sequence[Any], prepare: bool = False
) -> None:
    if db.vendor == "sqlite":
        params = [db.ops.adapt_datetimefield_value(p) if isinstance(p, datetime) else p for p in params]
    try:
        if not (prepare and db.vendor == "postgresql" and prepared.execute(db, cursor, sql, params)):
            cursor.execute(sql, params)
    except DatabaseError as error:
        if "no such table" in str(error) or getattr(error.__cause__, "sqlstate", None) == UNDEFINED_TABLE:
            error.add_note("Run `manage.py migrate`.")
        raise


def chain(statements: Sequence[Statement]) -> int | None:
    """Run writes of which each needs the `number` that the one before returned; give that number.

    Each later one reads it from `{previous}`. PostgreSQL takes them all in one round trip.
    """
    db = connection()
    if db.vendor == "postgresql":
        texts = tuple([text for text, _ in statements])
        found = query(_fused(texts), [param for _, params in statements for param in params], db, prepare=True)
        return found[0][0] if found else None
    number = None
    for text, params in statements:
        found = query(text.format(previous=f"(SELECT {number} AS number)"), params, db)
        if not found:
            return None
        number = found[0][0]
    return number


@lru_cache(256)
def _fused(texts: tuple[str, ...]) -> str:
    *first, last = (text.format(previous=f"s{index - 1}") for index, text in enumerate(texts))
    clauses = ", ".join(f"s{index} AS ({text})" for index, text in enumerate(first))
    return f"WITH {clauses} {last}" if first else last


def insert(table: str, columns: Sequence[str], values: Iterable[Sequence[Any]], tail: str = "") -> int:
    pending, count = iter(values), 0
    while batch := list(islice(pending, ROWS_PER_INSERT)):
        if len(batch) > FEW_ROWS and is_postgres():
            batch += islice(pending, ROWS_PER_JSON - len(batch))
            count += execute(*json_insert(table, [dict(zip(columns, row, strict=True)) for row in batch], tail))
        else:
            tuples = ", ".join([f"({marks(columns)})"] * len(batch))
            text = f"INSERT INTO {table} ({names(columns)}) VALUES {tuples} {tail}"
            count += execute(text, [value for row in batch for value in row])
    return count


def json_insert(table: str, rows: Sequence[Mapping[str, Any]], tail: str) -> Statement:
    """For PostgreSQL. A column that a row lacks is null."""
    columns = names(dict.fromkeys(column for row in rows for column in row))
    text = f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {JSON_ROWS.format(table)} {tail}"
    return text, [to_json(rows).decode()]


def marks(values: Collection[Any]) -> str:
    return ", ".join(["%s"] * len(values))


def names(columns: Iterable[str]) -> str:
    return ", ".join(f'"{column}"' for column in columns)


def equal(columns: Iterable[str], joiner: str = ", ") -> str:
    return joiner.join(f'"{column}" = %s' for column in columns)


def among(column: str, values: Collection[int] | Collection[str]) -> Statement:
    """A condition that a column has one of these numbers, refs or fences. On PostgreSQL its text is always the same."""
    if is_postgres():
        # The quotes of JSON keep a ref that is spelled "null" from being read as no value.
        return f"{column} = ANY(%s)", [f"{{{to_json(list(values)).decode()[1:-1]}}}"]
    return f"{column} IN (SELECT value FROM json_each(%s))", [json.dumps(list(values))]


def among_texts(column: str, values: Collection[str]) -> Statement:
    """Like `among`, for text that may hold any character."""
    return (f"{column} = ANY(%s)", [list(values)]) if is_postgres() else among(column, values)


def mostly(condition: str) -> str:
    """The planner takes this form to keep nearly every row. Expecting few, it would read and sort a whole backlog."""
    return f"CASE WHEN {condition} THEN 1 END IS NOT NULL"


def skip_locked() -> str:
    return " FOR UPDATE SKIP LOCKED" if is_postgres() else ""


def limit_lock_waits(span: timedelta) -> None:
    """For the rest of this transaction. SQLite has no locks but the one that the transaction holds."""
    if is_postgres():
        query("SELECT set_config('lock_timeout', %s, true)", [f"{span.total_seconds() * 1000:.0f}"])


def understood(versions: Mapping[str, int], chart: str, version: str) -> Statement:
    """A condition for rows of a chart that this process knows, at a version that it can read."""
    if not versions:
        return "1 = 0", ()
    cases = " ".join(f"WHEN %s THEN {int(known)}" for known in versions.values())
    return f"{version} <= CASE {chart} {cases} ELSE 0 END", list(versions)


def now() -> datetime:
    """The database's time. For SQLite that is this machine's."""
    moment: datetime = query("SELECT clock_timestamp()")[0][0] if is_postgres() else datetime.now(UTC)
    return moment + clock_offset


def now_plus(span: timedelta = timedelta(0)) -> Statement:
    """An expression for the database's time, and its parameter."""
    if is_postgres():
        return "(statement_timestamp() + %s)", [span + clock_offset]
    return "%s", [datetime.now(UTC) + span + clock_offset]


def take_write_lock(db: BaseDatabaseWrapper) -> None:
    """The lock comes first: a deferred SQLite transaction that has read cannot upgrade."""
    if db.vendor == "sqlite":
        execute(f"UPDATE {INSTANCE} SET done = done WHERE 0")


def set_sqlite_busy_timeout(connection: BaseDatabaseWrapper, **kwargs: object) -> None:
    """Lengthen SQLite's wait for a lock on our alias, unless the project chose one."""
    chosen = "timeout" in connection.settings_dict["OPTIONS"]
    if connection.vendor == "sqlite" and connection.alias == alias() and not chosen:
        connection.connection.execute(f"PRAGMA busy_timeout = {SQLITE_BUSY_TIMEOUT_MS}")


def check_constraints() -> None:
    """Check deferred foreign keys now, where their failure can be pinned on one message or claim."""
    if is_postgres():
        connection().check_constraints()
