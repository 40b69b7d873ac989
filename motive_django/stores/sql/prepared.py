"""Prepared statements on PostgreSQL, where planning a step takes as long as running it.

They use SQL's PREPARE and EXECUTE, on the cursor that Django gave. psycopg's own need another class of cursor, which
tracers would miss, and after a rollback psycopg would drop the project's prepared statements along with ours.
"""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

from django.db import DatabaseError
from django.db.backends.utils import CursorWrapper

Shape = tuple[str, tuple[type, ...]]  # a statement's text, and the classes of its parameters

USES_BEFORE_PREPARING = 10  # a connection that lasts for one request would never gain what preparing costs
MAX_PREPARED, MAX_COUNTED, MAX_PARAMETERS = 100, 1000, 100  # these bound the memory of each connection
# Plans are discarded once both limits are passed, since a plan for a small table is slow once the table has grown.
REPLAN_USES, REPLAN_SECONDS = 100, 1.0
# PostgreSQL infers an unknown type from its place in the statement, as it does for a quoted literal.
TYPES = {bool: "boolean", int: "bigint", datetime: "timestamptz", object: "unknown"}
UNKNOWN_STATEMENT = "26000"
MAY_BE_OUTDATED = ("26", "0A", "42")  # the classes of error that a reset or a changed table can give
# This detects a pooler, which gives its clients a made-up process id, and a session that was reset.
IS_OUR_SESSION = "SELECT pg_backend_pid() = %s AND count(*) = %s FROM pg_prepared_statements WHERE name ^@ 'motive_'"
# The project can reset the session, and a failed EXECUTE would abort its transaction. So an empty statement is tried
# first, in a savepoint. The real ones run outside that, to need no extra transaction id.
CHECK = "SAVEPOINT motive; EXECUTE motive_check; RELEASE motive; "


class _Session:
    """What has been prepared on one psycopg connection."""

    def __init__(self) -> None:
        self.usable = True
        self.uses: Counter[Shape] = Counter()
        self.prepared: dict[Shape, str] = {}  # the EXECUTE statement of each
        self.uses_of_plans, self.planned_at = 0, time.monotonic()

    def form_of(self, cursor: CursorWrapper, shape: Shape) -> str | None:
        return self.prepared.get(shape) or self._prepare_if_frequent(cursor, shape)

    def _prepare_if_frequent(self, cursor: CursorWrapper, shape: Shape) -> str | None:
        text, classes = shape
        if not self.usable or len(classes) > MAX_PARAMETERS or len(self.prepared) >= MAX_PREPARED:
            return None
        if len(self.uses) >= MAX_COUNTED:
            self.uses.clear()
        self.uses[shape] += 1
        if self.uses[shape] <= USES_BEFORE_PREPARING:
            return None
        self.usable = False  # it stays False after an interruption, when it is unknown what was prepared
        expected = len(self.prepared) + 1 if self.prepared else 0  # motive_check is prepared with the first
        cursor.execute(IS_OUR_SESSION, [cursor.connection.info.backend_pid, expected])
        if not cursor.fetchone()[0]:
            return None
        name = f"motive_{sha256(repr(shape).encode()).hexdigest()[:16]}"
        body = text % tuple(f"${index + 1}" for index in range(len(classes)))
        types = ", ".join(next(TYPES[base] for base in cls.__mro__ if base in TYPES) for cls in classes)
        cursor.execute(
            f"PREPARE {name}({types}) AS {body}{'' if self.prepared else '; PREPARE motive_check AS SELECT'}"
        )
        # The comment shows a tracer, and pg_stat_activity, what the name stands for.
        self.prepared[shape] = f"EXECUTE {name}({', '.join(['%s'] * len(classes))}) /* {body} */"
        self.usable = True
        return self.prepared[shape]

    def discard_old_plans(self, cursor: CursorWrapper) -> None:
        self.uses_of_plans += 1
        if self.uses_of_plans >= REPLAN_USES and time.monotonic() > self.planned_at + REPLAN_SECONDS:
            self.uses_of_plans, self.planned_at = 0, time.monotonic()
            cursor.execute("DISCARD PLANS")


class _Thread(threading.local):
    block: "CheckedOnce | None" = None


_sessions: WeakKeyDictionary[Any, _Session] = WeakKeyDictionary()
_thread = _Thread()


class CheckedOnce:
    """A block of one of our transactions, in which nothing resets the session."""

    checked: _Session | None = None

    def __enter__(self) -> None:
        self.outer, _thread.block = _thread.block, self

    def __exit__(self, *error: object) -> None:
        _thread.block = self.outer


def execute(cursor: CursorWrapper, batch: Sequence[tuple[str, Sequence[Any], bool]], params: Sequence[Any]) -> bool:
    """Run statements, those that ask for it in their prepared form. After False the caller must send their texts."""
    connection, block = cursor.connection, _thread.block
    session = _sessions.get(connection) or _sessions.setdefault(connection, _Session())
    if not session.usable:
        return False
    forms = [wanted and session.form_of(cursor, (text, tuple(map(type, own)))) for text, own, wanted in batch]
    if not (session.usable and any(forms)):
        return False
    session.discard_old_plans(cursor)
    is_checked = block is not None and block.checked is session
    # A transaction that has not begun has nothing to lose.
    check = "" if is_checked or connection.info.transaction_status.name == "IDLE" else CHECK
    try:
        cursor.execute(check + "; ".join([form or one[0] for form, one in zip(forms, batch, strict=True)]), params)
    except DatabaseError as error:
        code = getattr(error.__cause__, "sqlstate", None) or ""
        session.usable = not code.startswith(MAY_BE_OUTDATED)  # the plain texts work, whatever has changed
        has_aborted_earlier_work = is_checked or (check and "motive_check" not in str(error))
        if code != UNKNOWN_STATEMENT or has_aborted_earlier_work:
            raise
        if check or not connection.autocommit:
            cursor.execute("ROLLBACK TO motive; RELEASE motive" if check else "ROLLBACK")
        return False
    if block:
        block.checked = session
    return True
