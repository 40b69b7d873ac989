"""Threads that meet on the database's locks."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from django.db import connection, connections, transaction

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


@contextmanager
def held_by_the_host(lock):
    """Call `lock()` in another connection's transaction, which stays open for the length of the block."""
    locked, released = Event(), Event()

    def hold():
        with transaction.atomic():
            lock()
            locked.set()
            released.wait()

    with threads() as spawn:
        holder = spawn(hold)
        try:
            wait_until(lambda: locked.is_set() or holder.done())
            yield
        finally:
            released.set()
            holder.result()


def wait_for_waiters(count=1):
    """Return once this many PostgreSQL connections wait for a lock."""

    def enough():
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_locks WHERE NOT granted")
            return cursor.fetchone()[0] >= count

    wait_until(enough, 60, "a connection to wait for a lock")
