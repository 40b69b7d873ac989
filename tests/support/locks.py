"""Threads that meet on the database's locks."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from django.db import connection, connections

from tests.support.servers import wait_until


@contextmanager
def threads():
    """Gives `spawn(fn)`, which runs it on a connection of its own and gives a future."""

    def run(fn):
        try:
            return fn()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(8) as pool:
        yield lambda fn: pool.submit(run, fn)


def wait_for_waiters(count=1):
    """Return once this many PostgreSQL connections wait for a lock."""

    def enough():
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_locks WHERE NOT granted")
            return cursor.fetchone()[0] >= count

    wait_until(enough, 60, "a connection to wait for a lock")
