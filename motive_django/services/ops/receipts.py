"""Recording whether an effect happened, and closing failure records. The ref of a `run_once` is "once:KEY"."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from django.utils.translation import gettext as _

from motive_django.chart.errors import Refused
from motive_django.services.effects import attempts, claims, spending
from motive_django.services.effects.once import PREFIX
from motive_django.services.ops import open_claims
from motive_django.services.ops.common import Situation, authorise, operating, operating_on_once, require
from motive_django.services.step import locking, reporting
from motive_django.services.step.holds import FOR_CLAIM
from motive_django.services.step.loaded import LoadedInstance
from motive_django.stores import Claim, Head, claim_store, failures, sql
from motive_django.stores.failures import FailureKind


@locking.retried
def record_receipt(ref: str, receipt: Any, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Say that the effect of the open claim happened, and commit its step. While that is stuck, correct the receipt."""
    with _operating_on_claim("record_receipt", ref, actor, reason, token) as (instance, claim):
        require(takes_receipt(instance.head if instance else None, claim), _("The claim has a receipt already."))
        text = attempts.receipt_text(receipt)
        if instance is None:
            open_claims.change(claim, receipt=text, spent=True)
            reporting.close_claim_records(ref, claim.key)
            return
        spending.try_receipt(instance, claim, text)
        open_claims.change(claim, receipt=text)
        if claim.receipt is not None:
            instance.record(
                FailureKind.CORRECTED, "The receipt before its correction.", target=claim.key, content=claim.receipt
            )
        instance.unpark(*FOR_CLAIM)  # so that a worker commits the step, if this process stops
        if open_claims.is_outdated(instance, claim):
            open_claims.report_outdated(instance, claim._replace(receipt=text))
    open_claims.commit_step(ref)


def takes_receipt(head: Head | None, claim: Claim) -> bool:
    """A receipt whose step a worker or its sender is about to commit is not replaced."""
    return claim.receipt is None or bool(head and (head.parked or head.quarantined or not head.claim_due))


def may_be_running_until(claim: Claim) -> datetime | None:
    until = attempts.may_run_until(claim)
    return until if claim.receipt is None and until > sql.now() else None


@locking.retried
def release_claim(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Say that the effect did not happen, or was undone. The next send runs it under a new key."""
    with _operating_on_claim("release_claim", ref, actor, reason, token) as (instance, claim):
        if until := may_be_running_until(claim):
            problem = _("An attempt has not returned, and may still be running. Try again after %s.")
            raise Refused("effect-in-progress", problem % until.isoformat(timespec="seconds"))
        open_claims.require_won(claims.release(instance, claim) if instance else claim_store().delete(claim))
        reporting.close_claim_records(ref, claim.key)
        if claim.receipt is not None:
            chart, why = instance.head.chart if instance else "", "The claim had a receipt."
            reporting.record(chart, ref, FailureKind.RELEASED, why, target=claim.key, content=claim.receipt)


@locking.retried
def acknowledge(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Close the failure records that wait for an operator. Those of an unspent claim close when it is settled."""
    operator = authorise("acknowledge", actor, reason)
    with locking.atomic():
        situation = Situation.at(ref)
        situation.require_unchanged(token)
        chart = failures.acknowledge(ref, situation.waiting[1], situation.claim_key)
        require(chart is not None, _("Nothing can be acknowledged. For a claim, record its receipt or release it."))
        reporting.record(chart or "", ref, FailureKind.ACKNOWLEDGE, reason, actor=operator.key)


@contextmanager
def _operating_on_claim(
    action: str, ref: str, actor: Any, reason: str, token: str | None
) -> Iterator[tuple[LoadedInstance | None, Claim]]:
    enter = operating_on_once if ref.startswith(PREFIX) else operating
    with enter(action, ref, actor, reason, token) as (instance, situation):
        if situation.claim is None:
            raise Refused("conflict", _("There is no open claim to settle."))
        yield instance, situation.claim
