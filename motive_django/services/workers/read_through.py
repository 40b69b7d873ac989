"""After a deploy, the scanner reads every unfinished instance, so that an idle one that is now unreadable is found."""

import time
from collections.abc import Callable, Generator
from contextlib import suppress
from datetime import timedelta

from motive_django.chart.errors import Refused
from motive_django.models import Scanner
from motive_django.services.step import locking
from motive_django.stores import Head, instances, scanners, snapshot_store
from motive_django.stores.queries import trouble

PER_TURN = 1000  # turns are a second apart, so this takes a small part of one worker
HEADS_AT_ONCE = 20  # each may hold a megabyte
AT_LEAST_EVERY = timedelta(days=1)  # in a rolling deploy, a worker with the old code may have done part of the reading
STARTED = time.monotonic()


def take_turn(scanner: Scanner, inspect: Callable[[Head], object]) -> Generator[None, None, None]:
    """Read the next instances. It yields wherever it may be cut short."""
    if scanner.read_cursor is None:
        # Whatever a deploy changes, be it a state, a validator or a key, it starts new processes.
        age = min(timedelta(seconds=time.monotonic() - STARTED), AT_LEAST_EVERY)
        if scanner.read_since and scanner.read_since >= scanner.seen_at - age:
            return
        scanner.read_since, scanner.read_cursor = scanner.seen_at, 0
        _report_forgotten_claims()
    page = instances.after(scanner.read_cursor, PER_TURN)
    numbers = [number for number, done in page if not done]
    try:
        for start in range(0, len(numbers), HEADS_AT_ONCE):
            for head in snapshot_store().read_many(numbers[start : start + HEADS_AT_ONCE]):
                inspect(head)
                scanner.read_cursor = head.number
            yield
        scanner.read_cursor = page[-1][0] if len(page) == PER_TURN else None
    finally:
        scanners.save(scanner, read_since=scanner.read_since, read_cursor=scanner.read_cursor)


def _report_forgotten_claims() -> None:
    """Release 0.1 could leave a paid claim that neither a worker nor an operator would look at."""
    for number in trouble.forgotten_claims().values_list("instance", flat=True):
        with suppress(Refused), locking.atomic():
            instance = locking.lock(None, {"number": number}, mode="skip")
            if claim := trouble.forgotten_claims().filter(instance=number).first():
                instance.record(
                    "claim-open", f"The step of {claim.effect} is not committed.", target=claim.key, open=True
                )
