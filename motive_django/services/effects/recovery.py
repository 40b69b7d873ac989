"""Carrying on a send whose sender died, or whose effect raised."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

from motive_django.chart import registry
from motive_django.chart.errors import Refused
from motive_django.services.effects import claims
from motive_django.services.step import locking, retries
from motive_django.services.step.reporting import log
from motive_django.stores import claim_store, snapshot_store, sql

LONGEST_BACKOFF = timedelta(minutes=10)  # between attempts at an effect, since its instance is frozen meanwhile
LONGEST_WAIT = timedelta(seconds=5)  # between a worker's looks at a claim, which may get its receipt at any time
SHORTEST_WAIT = timedelta(seconds=1)


def recover(number: int, start_clock: Callable[[timedelta], None] | None = None) -> timedelta:
    """Take the next attempt at an instance's claim, if it is time. Gives how long to wait before looking again.

    `start_clock` is told how long the attempt may take, as it begins.
    """
    try:
        if wait := time_to_wait(number):
            return wait
        with suppress(Refused):  # someone else has it, it is too new for this process, or it failed again
            _attempt(number, start_clock)
    except Exception as error:
        if not sql.is_lock_timeout(error):
            log.exception("The claim of instance number %s could not be recovered.", number)
    return SHORTEST_WAIT


def time_to_wait(number: int) -> timedelta:
    """Until the lease has ended, or the back-off after an exception."""
    head, claim = snapshot_store().read({"number": number}), claim_store().unspent(number)
    if not (head and head.claim_due and claim) or claim.receipt is not None:
        return timedelta(0)
    backoff = retries.backoff(claim.attempts - 1, claim.fence) if claim.attempts > 1 else timedelta(0)
    return max(head.claim_due + min(backoff, LONGEST_BACKOFF) - head.now, timedelta(0))


def next_chance(number: int, now: datetime) -> datetime | None:
    """When a claim that cannot be carried on now is next worth a try."""
    if wait := time_to_wait(number):
        return now + wait
    claim = claim_store().unspent(number)
    return claim.lease_until if claim and claim.lease_until > now else None


def _attempt(number: int, start_clock: Callable[[timedelta], None] | None) -> None:
    head = snapshot_store().read({"number": number})
    machine = registry.find(head.chart) if head else None
    if machine is None:
        return
    with sql.worker_atomic():
        instance = locking.lock(machine, {"number": number}, mode="skip")
        instance.park_if_subject_changed()
        claim = claim_store().unspent(number)
        job = claims.take_over(instance, claim) if claim and instance.hold == "effect-in-progress" else None
    if job:
        if start_clock:
            start_clock(job.effect.longest_run)
        claims.carry_out(machine, job)
