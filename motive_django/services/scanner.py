"""The scanner: one process at a time finishes abandoned claims, surveys unfinished work, and tidies up."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from motive_django.chart import registry, work
from motive_django.chart.errors import Refused
from motive_django.conf import config
from motive_django.models import Scanner
from motive_django.services import chores, claims, leases, quarantine, visits
from motive_django.services.failures import log
from motive_django.services.visits import Visit
from motive_django.stores import Claim, Head, claim_store, heads, scans, snapshot_store, sql

PAGE = 200
TURN_SECONDS = 0.25  # for each part of a turn, so that deliveries never wait long behind it
PAUSE = timedelta(seconds=1)  # between turns
REST = timedelta(milliseconds=5)  # between passes, for each instance surveyed: about 1% of one worker
LONGEST_REST = timedelta(minutes=10)  # between attempts at an effect, since its instance is frozen meanwhile


def scan(*, whole: bool = False) -> bool:
    """Take a turn, if the lease is free, and say whether there is more to do.

    With `whole`, take the lease anyway and make one full pass.
    """
    lease = config().LEASE
    scanner = scans.acquire(registry.token(), lease, force=whole)
    if scanner is None:
        return False
    if whole:
        scanner.cursor, scanner.degraded, scanner.survey_at = 0, False, scanner.seen_at
    unfinished = False
    try:
        with leases.kept(lambda: scans.save(scanner, due_at=sql.now() + lease)) as kept:
            kept.until = time.monotonic() + work.TIMEOUT.total_seconds()
            for part in (_survey(scanner), _recover_claims(), *map(_batches, chores.ALL)):
                unfinished |= _pursue(part, math.inf if whole else TURN_SECONDS)
    finally:
        scans.save(scanner, fence=None, due_at=sql.now() + (timedelta(0) if unfinished else PAUSE))
    return unfinished


def _pursue(part: Iterator[None], seconds: float) -> bool:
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
        numbers = heads.unfinished(scanner.cursor, PAGE)
        found = snapshot_store().read_many(numbers)
    except Exception:
        scans.save(scanner, ready=False)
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
        scanner.survey_at = scanner.passed_at + (rest if scanner.ready else min(rest, config().LEASE))
        scanner.cursor, scanner.degraded = 0, False
    progress = ("cursor", "surveyed", "degraded", "ready", "passed_at", "survey_at")
    return scans.save(scanner, **{name: getattr(scanner, name) for name in progress}) and scanner.cursor > 0


def _inspect(head: Head) -> None:
    if machine := registry.find(head.chart):
        with suppress(Refused):  # of a newer version: left to those who understand it
            if quarantine.diagnose(Visit(machine, head))[0] != head.quarantined:
                quarantine.review(machine, {"number": head.number})
        if head.claim_due:
            claim_store().unspent(head.number)  # a claim that cannot be read cannot be recovered either


def _recover_claims() -> Iterator[None]:
    for number in heads.frozen():
        try:
            attempted = _recover(number)
        except Refused:
            continue  # in progress, or too new
        except Exception:
            log.exception("The scanner could not recover the claim of instance number %s.", number)
            continue
        if attempted:
            yield


def _recover(number: int) -> bool:
    key = {"number": number}
    head, claim = snapshot_store().read(key), claim_store().unspent(number)
    if not (head and claim and _is_overdue(head, claim) and (machine := registry.find(head.chart))):
        return False
    with visits.atomic():
        visit = visits.lock(machine, key, mode="skip")
        visit.park_if_subject_changed()
        claim = claim_store().unspent(number)
        job = claims.adopt(visit, claim) if claim and visit.hold == "effect-in-progress" else None
    if job:
        with suppress(Refused):  # it failed again, which is on record
            claims.carry_out(machine, job)
    return job is not None


def _is_overdue(head: Head, claim: Claim) -> bool:
    if claim.receipt is not None:
        return True
    rest = min(work.backoff(claim.attempts - 1, claim.fence), LONGEST_REST) if claim.attempts > 1 else timedelta(0)
    return head.claim_due is not None and head.claim_due + rest <= head.now
