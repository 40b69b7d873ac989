"""The scanner: one process at a time finishes abandoned claims, surveys unfinished work, and tidies up."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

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
PROMPT_RETRIES = 3  # of an effect that keeps raising; then the scanner backs off, though a send does not


def scan(*, whole: bool = False) -> bool:
    """Take a turn, if the lease is free. With `whole`, take the lease anyway and make one full pass."""
    lease = config().LEASE
    scanner = scans.acquire(registry.token(), lease, force=whole)
    if scanner is None:
        return False

    def for_a_while(batch: Callable[[], bool]) -> bool:
        """Gives whether there is more to do."""
        deadline = time.monotonic() + TURN_SECONDS
        while batch():
            if not whole and time.monotonic() > deadline:
                return True
        return False

    unfinished = False
    try:
        with leases.kept(lambda: scans.save(scanner, due_at=sql.now() + lease)) as kept:
            kept.until = time.monotonic() + work.TIMEOUT.total_seconds()
            if whole:
                scanner.cursor, scanner.degraded = 0, False
            if whole or scanner.cursor or scanner.survey_at <= scanner.seen_at:
                unfinished = for_a_while(_Survey(scanner).page)
            _recover_claims()
            for chore in chores.ALL:
                unfinished |= for_a_while(lambda: chore(sql.now()))  # noqa: B023
    finally:
        scans.save(scanner, fence=None, due_at=sql.now() + (timedelta(0) if unfinished else PAUSE))
    return unfinished


class _Survey:
    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner

    def page(self) -> bool:
        scanner = self.scanner
        try:
            numbers = heads.unfinished(scanner.cursor, PAGE)
            found = snapshot_store().read_many(numbers)
        except Exception:
            scans.save(scanner, ready=False)
            raise
        for head in found:
            try:
                _survey(head)
            except Exception:
                log.exception("The scanner could not survey %s %s.", head.chart, head.ref)
                scanner.degraded, scanner.ready = True, False
        scanner.surveyed = (scanner.surveyed if scanner.cursor else 0) + len(numbers)
        if len(numbers) == PAGE:
            scanner.cursor = numbers[-1]
        else:
            scanner.ready, scanner.passed_at = not scanner.degraded, sql.now()
            scanner.survey_at = scanner.passed_at + REST * scanner.surveyed
            scanner.cursor, scanner.degraded = 0, False
        progress = ("cursor", "surveyed", "degraded", "ready", "passed_at", "survey_at")
        return scans.save(scanner, **{name: getattr(scanner, name) for name in progress}) and scanner.cursor > 0


def _survey(head: Head) -> None:
    machine = registry.find(head.chart)
    with suppress(Refused):  # of a newer version: left to those who understand it
        if machine and quarantine.diagnose(Visit(machine, head))[0] != head.quarantined:
            quarantine.review(machine, {"number": head.number})


def _recover_claims() -> None:
    after = 0
    while numbers := heads.frozen(after, PAGE):
        after = numbers[-1]
        for head in snapshot_store().read_many(numbers):
            try:
                _recover(head)
            except Refused:
                continue  # in progress, too new, or failed again and recorded
            except visits.OUTAGES:
                raise
            except Exception:
                log.exception("The scanner could not recover the claim of %s %s.", head.chart, head.ref)


def _recover(head: Head) -> None:
    machine, claim = registry.find(head.chart), claim_store().unspent(head.number)
    if machine is None or claim is None or not _is_overdue(head, claim):
        return
    with visits.atomic():
        visit = visits.lock(machine, {"number": head.number}, mode="skip")
        claim = claim_store().unspent(head.number)
        job = claims.adopt(visit, claim) if claim and visit.hold == "effect-in-progress" else None
    if job:
        claims.carry_out(machine, job)


def _is_overdue(head: Head, claim: Claim) -> bool:
    if claim.receipt is not None:
        return True
    rest = work.backoff(claim.attempts) if claim.attempts > PROMPT_RETRIES else timedelta(0)
    return head.claim_due is not None and head.claim_due + min(rest, work.EFFECT_LEASE) <= head.now
