"""Delivering intents: claim a batch, run its handlers outside any transaction, settle."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from inspect import iscoroutine
from itertools import chain

from django.db import Error, connections

from motive_django.chart import codec, registry
from motive_django.chart.definition import Actor, Ref, functions, handlers
from motive_django.chart.definition.handlers import Delivery, Handler
from motive_django.chart.errors import Refused
from motive_django.conf import get_settings
from motive_django.services.step import locking, reporting
from motive_django.services.workers import leases
from motive_django.stores import outbox, sql
from motive_django.stores.outbox import LeasedRow

BATCH_SECONDS = 0.05  # what a crash can make us repeat
MAX_BATCH = 500

_seconds: dict[str, float] = {}  # what one delivery of each intent has taken lately


def deliver(handler: Handler, *, alone: bool, stop: Callable[[], bool], more: Callable[[], None]) -> int:
    """Deliver one batch, and give how many it tried. `more` is called if others may be waiting behind it."""
    name, lease = handler.intent.stored_name, get_settings().LEASE
    limit = 1 if alone else int(min(max(BATCH_SECONDS / _seconds.get(name, 1), 1), MAX_BATCH))
    fence, rows = outbox.lease(name, limit, lease, registry.versions())
    if not rows:
        return 0
    if len(rows) == limit:
        more()
    untried = iter(rows[1:])  # shared with the thread that renews; each row comes out of it once

    def hand_back() -> None:
        if numbers := [row.number for row in list(untried)]:
            outbox.hand_back(numbers, fence)

    def renew() -> None:
        hand_back()  # a handler that takes this long must not keep the rest of its batch waiting
        outbox.extend([row.number for row in rows], fence, lease)

    delivered: list[LeasedRow] = []
    tried, began, timeout = 0, time.monotonic(), handler.timeout.total_seconds()
    with leases.renewed(renew) as kept:
        for row in chain(rows[:1], untried):
            kept.until, tried = time.monotonic() + timeout, tried + 1
            if _attempt(handler, row, fence, row.attempts + (len(rows) > 1)):
                delivered.append(row)
            # Far past its budget, a batch has met a slow handler or a stall, and its lease is in doubt.
            if time.monotonic() - began > 4 * BATCH_SECONDS or stop():
                break
    each = max((time.monotonic() - began) / tried, 1e-6)
    _seconds[name] = max(each, (each + _seconds.get(name, each)) / 2)
    _settle(delivered, fence)
    hand_back()
    return tried


def fail(row: LeasedRow, fence: str, attempt: int, why: Exception | str, *, final: bool) -> None:
    """Put a failed intent or activity off, or leave it to an operator."""
    with locking.atomic():
        if outbox.fail(row.number, fence, attempt, None if final else handlers.backoff(attempt)):
            kind = "intent-exhausted" if final else "intent-failed"
            reporting.record(row.chart, row.identity.split(" ", 1)[0], kind, why, target=row.key)


@contextmanager
def outside() -> Iterator[None]:
    """Around the host's code, so that its trouble with a database ends with its attempt."""
    db = sql.connection()
    reporting.crash_point("before_handler")
    # Only under a TestCase. With atomic() in its place, the code could neither send nor use run_once.
    savepoint = db.savepoint() if db.in_atomic_block else None
    try:
        yield
    except Exception:
        for other in connections.all(initialized_only=True):
            if not other.in_atomic_block:
                other.close_if_unusable_or_obsolete()
        raise
    finally:
        try:
            if savepoint:
                db.savepoint_commit(savepoint)
        except Error:
            db.set_rollback(False)
            db.savepoint_rollback(str(savepoint))
    reporting.crash_point("after_handler")


def _attempt(handler: Handler, row: LeasedRow, fence: str, attempt: int) -> bool:
    if attempt > handler.attempts:
        fail(row, fence, attempt - 1, "Its last attempt died, or outlived its timeout.", final=True)
        return False
    ref, id, owner = row.identity.split(" ", 2)
    try:
        intent = codec.restore(handler.intent, row.payload)
        delivery = Delivery(row.key, attempt, row.chart, Ref(ref), id, Actor.from_key(owner), row.position)
        with outside():
            result = handler.fn(intent, delivery)
        if iscoroutine(result):  # an async function behind a plain decorator
            result.close()
            raise TypeError(
                f"{functions.name_of(handler.fn)} gave a coroutine, which nothing awaits. Use async_to_sync."
            )
    except Exception as error:
        fail(row, fence, attempt, error, final=attempt >= handler.attempts)
        return False
    return True


def _settle(rows: list[LeasedRow], fence: str) -> None:
    if unordered := [row.number for row in rows if not row.ordered]:
        outbox.settle(unordered, fence)
    for row in (row for row in rows if row.ordered):
        with suppress(Refused), locking.atomic():
            locking.lock(None, {"number": row.instance_id})
            if outbox.settle([row.number], fence):
                outbox.promote(row.instance_id)
