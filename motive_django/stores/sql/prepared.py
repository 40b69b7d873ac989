"""Prepared statements on PostgreSQL, where planning a step takes as long as running it.

They use SQL's PREPARE and EXECUTE, on the cursor that Django gave. psycopg's own need another class of cursor, which
tracers would miss, and after a rollback psycopg would drop the project's prepared statements along with ours.
"""

import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

from django.db import DatabaseError
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper

Shape = tuple[str, tuple[type, ...]]  # a statement's text, and the classes of its parameters

USES_BEFORE_PREPARING = 10  # a connection that lasts for one request would never gain what preparing costs
MAX_PREPARED, MAX_COUNTED, MAX_PARAMETERS = 50, 1000, 100  # these bound the memory of each connection
# Plans are discarded once both limits are passed, since a plan for a small table is slow once the table has grown.
REPLAN_USES, REPLAN_SECONDS = 100, 1.0
# PostgreSQL infers an unknown type from its place in the statement, as it does for a quoted literal.
TYPES = {bool: "boolean", int: "bigint", datetime: "timestamptz", object: "unknown"}
UNKNOWN_STATEMENT = "26000"
# This detects a pooler, which gives its clients a made-up process id.
IS_UNSHARED_SESSION = (
    "SELECT pg_backend_pid() = %s AND NOT EXISTS (SELECT FROM pg_prepared_statements WHERE name ^@ 'motive_')"
)


class _Session:
    """What has been prepared on one psycopg connection."""

    def __init__(self) -> None:
        self.usable = True
        self.uses: Counter[Shape] = Counter()
        self.prepared: dict[Shape, tuple[str, str]] = {}  # the name, and the EXECUTE statement
        self.uses_of_plans, self.planned_at = 0, time.monotonic()

    def prepare_if_frequent(self, cursor: CursorWrapper, shape: Shape) -> None:
        if len(self.uses) >= MAX_COUNTED:
            self.uses.clear()
        self.uses[shape] += 1
        if self.uses[shape] <= USES_BEFORE_PREPARING or len(self.prepared) >= MAX_PREPARED:
            return
        self.usable = False  # it stays False after an interruption, when it is unknown what was prepared
        if not self.prepared:
            cursor.execute(IS_UNSHARED_SESSION, [cursor.connection.info.backend_pid])
            if not cursor.fetchone()[0]:
                return
        text, classes = shape
        name = f"motive_{sha256(repr(shape).encode()).hexdigest()[:16]}"
        body = text % tuple(f"${index + 1}" for index in range(len(classes)))
        types = ", ".join(next(TYPES[base] for base in cls.__mro__ if base in TYPES) for cls in classes)
        cursor.execute(f"PREPARE {name}({types}) AS {body}; PREPARE {name}_exists AS SELECT")
        # The comment shows a tracer, and pg_stat_activity, what the name stands for.
        self.prepared[shape] = name, f"EXECUTE {name}({', '.join(['%s'] * len(classes))}) /* {body} */"
        self.usable = True

    def discard_old_plans(self, cursor: CursorWrapper) -> None:
        self.uses_of_plans += 1
        if self.uses_of_plans >= REPLAN_USES and time.monotonic() > self.planned_at + REPLAN_SECONDS:
            self.uses_of_plans, self.planned_at = 0, time.monotonic()
            cursor.execute("DISCARD PLANS")


_sessions: WeakKeyDictionary[Any, _Session] = WeakKeyDictionary()


def execute(db: BaseDatabaseWrapper, cursor: CursorWrapper, text: str, params: Sequence[Any]) -> bool:
    """Run the statement in its prepared form. False means that it has not run, and the caller must send its text."""
    # Query logs and execute wrappers get the plain text, and a count that does not depend on earlier calls.
    # With server-side binding, EXECUTE can take no parameters.
    if db.queries_logged or db.execute_wrappers or db.settings_dict["OPTIONS"].get("server_side_binding"):
        return False
    connection = db.connection
    session = _sessions.get(connection) or _sessions.setdefault(connection, _Session())
    if not session.usable or len(params) > MAX_PARAMETERS:
        return False
    shape = text, tuple(map(type, params))
    if shape not in session.prepared:
        session.prepare_if_frequent(cursor, shape)
        if shape not in session.prepared:
            return False
    session.discard_old_plans(cursor)
    name, statement = session.prepared[shape]
    in_transaction = not connection.autocommit or connection.info.transaction_status.name != "IDLE"
    if in_transaction:
        # The session can be reset at any time, and a failed EXECUTE would abort the transaction. So an empty statement
        # prepared with it is tried first, in a savepoint. The real one runs outside, to need no extra transaction id.
        statement = f"SAVEPOINT motive; EXECUTE {name}_exists; RELEASE motive; {statement}"
    try:
        cursor.execute(statement, params)
    except DatabaseError as error:
        if getattr(error.__cause__, "sqlstate", None) != UNKNOWN_STATEMENT:
            raise
        session.usable = False  # whatever reset this session is likely to do so again
        if in_transaction:
            cursor.execute("ROLLBACK TO motive; RELEASE motive")
        return False
    cursor.set_result(-1)
    return True
