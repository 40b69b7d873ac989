from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta

from motive_django.chart import registry
from motive_django.chart.definition import handlers
from motive_django.chart.errors import Refused
from motive_django.services.effects import claims
from motive_django.services.step import locking
from motive_django.services.step.reporting import log
from motive_django.stores import Claim, Head, claim_store, instances, snapshot_store

LONGEST_REST = timedelta(minutes=10)  # between attempts at an effect, since its instance is frozen meanwhile


def recover_claims() -> Iterator[None]:
    for number in instances.frozen():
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
    with locking.atomic():
        instance = locking.lock(machine, key, mode="skip")
        instance.park_if_subject_changed()
        claim = claim_store().unspent(number)
        job = claims.take_over(instance, claim) if claim and instance.hold == "effect-in-progress" else None
    if job:
        with suppress(Refused):  # it failed again, which is on record
            claims.carry_out(machine, job)
    return job is not None


def _is_overdue(head: Head, claim: Claim) -> bool:
    if claim.receipt is not None:
        return True
    rest = min(handlers.backoff(claim.attempts - 1, claim.fence), LONGEST_REST) if claim.attempts > 1 else timedelta(0)
    return head.claim_due is not None and head.claim_due + rest <= head.now
