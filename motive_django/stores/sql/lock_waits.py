"""Keeping a worker from waiting long for a lock, since other work waits behind it.

SKIP LOCKED is not enough: it still waits for a lock on the whole table, such as that of a migration.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.db import OperationalError

from motive_django.stores.sql.sending import atomic, connection, later

BRIEF_WAIT = timedelta(seconds=0.1)
LOCK_NOT_AVAILABLE = "55P03"
LOST_RACES = ("40001", "40P01")  # a serialization failure and a deadlock


def limit_lock_waits(span: timedelta = BRIEF_WAIT) -> None:
    """For the rest of this transaction. A setting of the session would reach the other clients of a pooler."""
    if connection().vendor == "postgresql":  # SQLite has no locks but the one that the transaction holds
        later(f"SET LOCAL lock_timeout = {span // timedelta(milliseconds=1)}", (), prepare=False)


@contextmanager
def worker_atomic() -> Iterator[None]:
    """Like `atomic`, but it waits only briefly for a lock. The settings of a caller's transaction are left alone."""
    is_ours = not connection().in_atomic_block
    with atomic():
        if is_ours:
            limit_lock_waits()
        yield


def is_lock_timeout(error: BaseException) -> bool:
    return getattr(error.__cause__, "sqlstate", None) == LOCK_NOT_AVAILABLE


def is_contention(error: BaseException) -> bool:
    """Whether another transaction is the cause."""
    return getattr(error.__cause__, "sqlstate", None) in (LOCK_NOT_AVAILABLE, *LOST_RACES)


@contextmanager
def unless_locked() -> Iterator[None]:
    """A `worker_atomic` for work that can be left for another time. A lock that it cannot get ends the block."""
    try:
        with worker_atomic():
            yield
    except OperationalError as error:
        if not is_lock_timeout(error):
            raise
