"""Prepared statements for our own SQL on PostgreSQL, where planning a step costs more than running it.

Django turns them off because a pooler breaks them. Here they are used only on a connection that proves to be direct.
"""

import time
from typing import Any, Self

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper

THRESHOLD = 5  # uses before anything is spent on a statement or a connection: most last for one request
# Plans are made anew after both of these: one made while a table was empty must not outlast its growth.
REPLAN_STATEMENTS, REPLAN_SECONDS = 50, 0.5
MAX_CURSORS = 64


class _Session:
    def __init__(self, allowed: bool) -> None:
        self.allowed = allowed
        self.direct = False
        self.count = 0
        self.replan_at = 0.0
        self.cursors: dict[str, _Cursor] = {}

    def may_prepare(self, connection: psycopg.Connection[Any]) -> bool:
        self.count += 1
        if self.count == THRESHOLD and self.allowed:
            # A pooler greets its clients with a process id of its own making.
            (pid,) = connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0]
            self.direct = pid == connection.info.backend_pid
        elif self.count % REPLAN_STATEMENTS == 0 and self.direct and time.monotonic() > self.replan_at:
            self.replan_at = time.monotonic() + REPLAN_SECONDS
            connection.execute("DISCARD PLANS", prepare=False)
        return self.direct


class _Cursor(psycopg.Cursor[Any]):
    """Kept for one statement, so that psycopg keeps its adapters too."""

    text: str
    session: _Session

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        connection = self.connection
        usual = connection.prepare_threshold
        if usual is None and self.session.may_prepare(connection):
            connection.prepare_threshold = THRESHOLD
        try:
            return super().execute(self.text if query == self.text else query, params)
        finally:
            connection.prepare_threshold = usual


def cursor(db: BaseDatabaseWrapper, text: str) -> Any:
    """What `db.cursor()` would give, with its logging and execute wrappers, but not to be closed."""
    db.close_if_health_check_failed()
    db.ensure_connection()
    db.validate_thread_sharing()
    session = vars(db.connection).get("_motive")
    if session is None:
        session = db.connection._motive = _Session("prepare_threshold" not in db.settings_dict["OPTIONS"])
    kept = session.cursors.get(text)
    if kept is None:
        if len(session.cursors) >= MAX_CURSORS:
            session.cursors.clear()
        with db.wrap_database_errors:
            kept = session.cursors[text] = _Cursor(db.connection)
        kept.text, kept.session = text, session
        kept.format = psycopg.pq.Format.BINARY  # times then carry their own zone, whatever the session's is
    return db.make_debug_cursor(kept) if db.queries_logged else db.make_cursor(kept)
