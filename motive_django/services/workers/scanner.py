"""The scanner: one process at a time reads the instances that have work left, and deletes what has expired."""

import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from datetime import datetime, timedelta

from motive_django.chart import registry
from motive_django.chart.definition import handlers
from motive_django.chart.errors import Refused
from motive_django.conf import get_settings
from motive_django.models import Scanner
from motive_django.services.step import family, locking, quarantine
from motive_django.services.step.loaded import LoadedInstance
from motive_django.services.step.reporting import log
from motive_django.services.workers import retention, threads
from motive_django.stores import Head, claim_store, instances, outbox, scanners, snapshot_store, sql
from motive_django.stores.failures import FailureKind
from motive_django.stores.queries import trouble

PAGE = 200  # instances that are surveyed between two saves of the progress
HEADS_AT_ONCE = 20  # each may hold a megabyte
REREAD_PER_TURN = 1000  # turns are a second apart, so this takes a small part of one worker
REREAD_EVERY = timedelta(days=1)  # in a rolling deploy, a worker with the old code may have done part of the reading
STARTED = time.monotonic()
TURN_SECONDS = 0.25  # for each part of a turn, so that every part gets on, and a Celery task ends soon
PAUSE = timedelta(seconds=1)  # between turns
REST = timedelta(milliseconds=5)  # between passes, for each instance surveyed: about 1% of one worker
BYTES_PER_REST = 4096  # a large context counts as that many instances


class ScannerTurns:
    """Takes a worker's turns as the scanner, each on a thread of its own."""

    def __init__(self, wake_dispatcher: threading.Event, starter: threads.ThreadStarter) -> None:
        self.wake_dispatcher, self.starter = wake_dispatcher, starter
        self.turn: Scanner | None = None
        self.is_unfinished = False
        self.began = self.ended_at = 0.0

    def begin_if_due(self) -> None:
        if self.turn is None:
            self.is_unfinished, self.began = False, time.monotonic()
            self.turn = turn = scanners.acquire(registry.deployment_hash(), get_settings().LEASE, force=False)
            if turn:
                self.starter.start("scanner", lambda: self._take(turn))

    def renew(self) -> None:
        if (turn := self.turn) and time.monotonic() - self.began < handlers.TIMEOUT.total_seconds():
            scanners.save(turn, due_at=sql.now() + get_settings().LEASE)

    def _take(self, turn: Scanner) -> None:
        try:
            self.is_unfinished = _take_turn(turn, TURN_SECONDS)
        except Exception:
            log.warning("The scanner's turn failed.", exc_info=True)
        finally:
            self.ended_at, self.turn = time.monotonic(), None
            self.wake_dispatcher.set()


def scan(*, whole: bool = False) -> bool:
    """Take a turn in this thread, if the lease is free, and say whether there is more to do.

    With `whole`, take the lease anyway and make one full pass.
    """
    scanner = scanners.acquire(registry.deployment_hash(), get_settings().LEASE, force=whole)
    if scanner and whole:
        scanner.cursor, scanner.degraded, scanner.survey_at = 0, False, scanner.seen_at
    return scanner is not None and _take_turn(scanner, math.inf if whole else TURN_SECONDS)


def _take_turn(scanner: Scanner, seconds: float) -> bool:
    unfinished = False
    try:
        for part in (_survey(scanner), *map(_batches, retention.JOBS)):
            unfinished |= _run_part(part, seconds)
        with closing(_reread(scanner)) as reading:
            _run_part(reading, seconds / 5)  # nothing waits for it, so the rest of it is no reason to hurry
    finally:
        scanners.save(scanner, fence=None, due_at=sql.now() + (timedelta(0) if unfinished else PAUSE))
    return unfinished


def _run_part(part: Iterator[None], seconds: float) -> bool:
    """Run one part of a turn, which yields wherever it may be cut short. Gives whether it was."""
    deadline = time.monotonic() + seconds
    try:
        return any(time.monotonic() > deadline for _ in part)
    except Exception:
        log.exception("Part of the scanner's turn failed. The others go on.")
        return False


def _batches(job: Callable[[datetime], bool]) -> Iterator[None]:
    while job(sql.now()):
        yield


def _survey(scanner: Scanner) -> Iterator[None]:
    """Read the instances that have work left. The site is ready after a pass in which no store has failed."""
    if not scanner.cursor and scanner.survey_at > scanner.seen_at:
        return
    while _survey_page(scanner):
        yield


def _survey_page(scanner: Scanner) -> bool:
    """Gives whether this process is to go on with the pass."""
    scanner.surveyed = scanner.surveyed if scanner.cursor else 0
    try:
        numbers = instances.unfinished(scanner.cursor, PAGE)
        for head in _heads(numbers):
            scanner.surveyed += 1 + len(head.context) // BYTES_PER_REST
            if not _inspect(head):
                scanner.degraded, scanner.ready = True, False
        _release_renamed_activities(numbers)
        family.park_parents_of_vanished(numbers)
    except Exception:
        scanners.save(scanner, ready=False)
        raise
    if len(numbers) == PAGE:
        scanner.cursor = numbers[-1]
    else:
        rest = REST * scanner.surveyed
        scanner.ready, scanner.passed_at = not scanner.degraded, sql.now()
        # However long the pass, a passing fault must not keep the site unready for long.
        scanner.survey_at = scanner.passed_at + (rest if scanner.ready else min(rest, get_settings().LEASE))
        scanner.cursor, scanner.degraded = 0, False
    progress = ("cursor", "surveyed", "degraded", "ready", "passed_at", "survey_at")
    return scanners.save(scanner, **{name: getattr(scanner, name) for name in progress}) and scanner.cursor > 0


def _reread(scanner: Scanner) -> Generator[None, None, None]:
    """After a deploy, read every unfinished instance, so that an idle one that is now unreadable is found."""
    if scanner.read_cursor is None:
        # Whatever a deploy changes, be it a state, a validator or a key, it starts new processes.
        age = min(timedelta(seconds=time.monotonic() - STARTED), REREAD_EVERY)
        if scanner.read_since and scanner.read_since >= scanner.seen_at - age:
            return
        scanner.read_since, scanner.read_cursor = scanner.seen_at, 0
        _report_forgotten_claims()
    page = instances.after(scanner.read_cursor, REREAD_PER_TURN)
    try:
        for head in _heads([number for number, done in page if not done]):
            _inspect(head)
            scanner.read_cursor = head.number
            yield
        scanner.read_cursor = page[-1][0] if len(page) == REREAD_PER_TURN else None
    finally:
        scanners.save(scanner, read_since=scanner.read_since, read_cursor=scanner.read_cursor)


def _report_forgotten_claims() -> None:
    """Release 0.1 could leave a paid claim that neither a worker nor an operator would look at."""
    for number in trouble.forgotten_claims().values_list("instance", flat=True):
        with suppress(Refused), sql.unless_locked():
            instance = locking.lock(None, {"number": number}, mode="skip")
            if claim := trouble.forgotten_claims().filter(instance=number).first():
                instance.record(
                    FailureKind.CLAIM_OPEN, f"The step of {claim.effect} is not committed.", target=claim.key, open=True
                )


def _heads(numbers: list[int]) -> Iterator[Head]:
    for start in range(0, len(numbers), HEADS_AT_ONCE):
        yield from snapshot_store().read_many(numbers[start : start + HEADS_AT_ONCE])


def _inspect(head: Head) -> bool:
    """Quarantine an instance that cannot be read, or lift its quarantine. False means that a store failed."""
    try:
        if machine := registry.find(head.chart):
            with suppress(Refused):  # of a newer version: left to the workers that have it
                if quarantine.diagnose(LoadedInstance(machine, head))[0] != head.quarantined:
                    quarantine.review(machine, {"number": head.number}, mode="skip")
            if head.claim_due:
                claim_store().unspent(head.number)  # a claim that cannot be read cannot be recovered either
    except Exception:
        log.exception("The scanner could not survey %s %s.", head.chart, head.ref)
        return False
    return True


def _release_renamed_activities(numbers: list[int]) -> None:
    """No worker leases rows under a function's old name, so they get the name that stands for any activity."""
    for number, chart, version, name in outbox.activities_of(numbers):
        machine = registry.find(chart)
        if machine and machine.activity_options and name not in machine.activity_options and version <= machine.version:
            outbox.rename(number, handlers.unknown_activity(chart))
