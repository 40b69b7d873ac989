"""The scanner: one process at a time finishes abandoned claims, surveys unfinished work, and tidies up."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from motive_django.chart import registry
from motive_django.chart.definition import handlers
from motive_django.chart.errors import Refused
from motive_django.conf import get_settings
from motive_django.models import Scanner
from motive_django.services.effects.recovery import recover_claims
from motive_django.services.step import quarantine
from motive_django.services.step.locking import LoadedInstance
from motive_django.services.step.reporting import log
from motive_django.services.workers import leases, retention
from motive_django.stores import Head, claim_store, instances, scanners, snapshot_store, sql

PAGE = 200
TURN_SECONDS = 0.25  # for each part of a turn, so that deliveries never wait long behind it
PAUSE = timedelta(seconds=1)  # between turns
REST = timedelta(milliseconds=5)  # between passes, for each instance surveyed: about 1% of one worker


def scan(*, whole: bool = False) -> bool:
    """Take a turn, if the lease is free, and say whether there is more to do.

    With `whole`, take the lease anyway and make one full pass.
    """
    lease = get_settings().LEASE
    scanner = scanners.acquire(registry.deployment_hash(), lease, force=whole)
    if scanner is None:
        return False
    if whole:
        scanner.cursor, scanner.degraded, scanner.survey_at = 0, False, scanner.seen_at
    unfinished = False
    try:
        with leases.renewed(lambda: scanners.save(scanner, due_at=sql.now() + lease)) as kept:
            kept.until = time.monotonic() + handlers.TIMEOUT.total_seconds()
            for part in (_survey(scanner), recover_claims(), *map(_batches, retention.JOBS)):
                unfinished |= _run_part(part, math.inf if whole else TURN_SECONDS)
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


def _batches(chore: Callable[[datetime], bool]) -> Iterator[None]:
    while chore(sql.now()):
        yield


def _survey(scanner: Scanner) -> Iterator[None]:
    if not scanner.cursor and scanner.survey_at > scanner.seen_at:
        return
    while _survey_page(scanner):
        yield


def _survey_page(scanner: Scanner) -> bool:
    """Gives whether this process is to go on with the pass."""
    try:
        numbers = instances.unfinished(scanner.cursor, PAGE)
        found = snapshot_store().read_many(numbers)
    except Exception:
        scanners.save(scanner, ready=False)
        raise
    for head in found:
        try:
            _inspect(head)
        except Exception:
            log.exception("The scanner could not survey %s %s.", head.chart, head.ref)
            scanner.degraded, scanner.ready = True, False
    scanner.surveyed = (scanner.surveyed if scanner.cursor else 0) + len(numbers)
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


def _inspect(head: Head) -> None:
    if machine := registry.find(head.chart):
        with suppress(Refused):  # of a newer version: left to those who understand it
            if quarantine.diagnose(LoadedInstance(machine, head))[0] != head.quarantined:
                quarantine.review(machine, {"number": head.number})
        if head.claim_due:
            claim_store().unspent(head.number)  # a claim that cannot be read cannot be recovered either
