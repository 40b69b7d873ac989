"""Delivering intents: claim a batch, run its handlers outside any transaction, settle."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from django.db import transaction

from motive_django.chart import codec, registry, work
from motive_django.chart.actors import Actor
from motive_django.chart.errors import Refused
from motive_django.chart.work import Delivery, Handler
from motive_django.conf import config
from motive_django.services import failures, faults, leases, visits
from motive_django.stores import outbox, sql
from motive_django.stores.outbox import Claimed

BATCH_SECONDS = 0.05  # what a crash can make us repeat
MAX_BATCH = 500

_seconds: dict[str, float] = {}  # what one delivery of each intent has taken lately


def deliver(handler: Handler, *, alone: bool, stop: Callable[[], bool], more: Callable[[], None]) -> int:
    """Deliver one batch, and give its size. `more` is called if others may be waiting behind it."""
    name, lease = handler.intent.stored_name, config().LEASE
    limit = 1 if alone else int(min(max(BATCH_SECONDS / _seconds.get(name, 1), 1), MAX_BATCH))
    fence, rows = outbox.claim(name, limit, lease, registry.versions())
    if not rows:
        return 0
    if len(rows) == limit:
        more()
    delivered: list[Claimed] = []
    tried, began = 0, time.monotonic()
    with leases.kept(lambda: outbox.extend([row.number for row in rows], fence, lease)) as kept:
        timeout = handler.timeout.total_seconds()
        for row in rows:
            now = time.monotonic()
            # Far past its budget, a batch has met a slow handler or a stall, and its lease is in doubt.
            if tried and (now - began > 4 * BATCH_SECONDS or stop()):
                break
            kept.until, tried = now + timeout, tried + 1
            if _attempt(handler, row, fence, row.attempts + (len(rows) > 1)):
                delivered.append(row)
    each = max((time.monotonic() - began) / tried, 1e-6)
    _seconds[name] = max(each, (each + _seconds.get(name, each)) / 2)
    _settle(delivered, fence)
    if untried := [row.number for row in rows[tried:]]:
        outbox.hand_back(untried, fence)
    return len(rows)


def fail(row: Claimed, fence: str, attempt: int, why: Exception | str, *, final: bool) -> None:
    """Put a failed intent or activity off, or leave it to an operator."""
    with visits.atomic():
        if outbox.fail(row.number, fence, attempt, None if final else work.backoff(attempt)):
            kind = "intent-exhausted" if final else "intent-failed"
            failures.record(row.chart, row.identity.split(" ", 1)[0], kind, why, target=row.key)


@contextmanager
def outside() -> Iterator[None]:
    """Around the host's code. Under a TestCase, its database error must not spoil the test's transaction."""
    db = sql.connection()
    faults.reach("before_handler")
    if db.in_atomic_block:
        with transaction.atomic(using=db.alias):
            yield
    else:
        yield
    faults.reach("after_handler")


def _attempt(handler: Handler, row: Claimed, fence: str, attempt: int) -> bool:
    if attempt > handler.attempts:
        fail(row, fence, attempt - 1, "Its last attempt died, or outlived its timeout.", final=True)
        return False
    ref, id, owner = row.identity.split(" ", 2)
    try:
        intent = codec.build(handler.intent, row.payload)
        with outside():
            handler.fn(intent, Delivery(row.key, attempt, row.chart, ref, id, Actor.from_key(owner), row.position))
    except Exception as error:
        fail(row, fence, attempt, error, final=attempt >= handler.attempts)
        return False
    return True


def _settle(rows: list[Claimed], fence: str) -> None:
    if unordered := [row.number for row in rows if not row.ordered]:
        outbox.settle(unordered, fence)
    for row in (row for row in rows if row.ordered):
        with suppress(Refused), visits.atomic():
            visits.lock(None, {"number": row.instance_id})
            if outbox.settle([row.number], fence):
                outbox.promote(row.instance_id)
