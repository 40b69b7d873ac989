"""Settling a claim: an operator says whether its effect happened. The ref of a `run_once` is "once:KEY"."""

from datetime import datetime
from typing import Any

from django.utils.translation import gettext as _

from motive_django.chart.errors import Refused
from motive_django.services.effects import attempts, claims, spending
from motive_django.services.ops import open_claims
from motive_django.services.ops.situation import Situation, require
from motive_django.services.step import old_rows, reporting
from motive_django.services.step.holds import FOR_CLAIM
from motive_django.stores import Claim, claim_store, sql
from motive_django.stores.failures import FailureKind


def check_record(situation: Situation) -> None:
    """A receipt whose step a worker or its sender is about to commit is not replaced."""
    instance = situation.loaded
    is_stuck = instance and (instance.head.quarantined or not instance.is_only_frozen)
    require(situation.open_claim.receipt is None or is_stuck, _("The claim has a receipt already."))


def record(situation: Situation, receipt: Any) -> None:
    instance, claim, text = situation.loaded, situation.open_claim, attempts.receipt_text(receipt)
    if instance is None:
        open_claims.change(claim, receipt=text, spent=True)
        reporting.close_claim_records(situation.ref, claim.key)
        return
    spending.try_receipt(instance, claim, text)
    open_claims.change(claim, receipt=text)
    if claim.receipt is not None:
        why = "The receipt before its correction."
        instance.record(FailureKind.CORRECTED, why, target=claim.key, content=claim.receipt)
    instance.unpark(*FOR_CLAIM)  # so that a worker commits the step, if this process stops
    if open_claims.is_outdated(instance, claim):
        open_claims.report_outdated(instance, claim._replace(receipt=text))


def may_be_running_until(claim: Claim) -> datetime | None:
    until = old_rows.running_until(claim)
    return until if claim.receipt is None and until > sql.now() else None


def check_release(situation: Situation) -> None:
    if until := may_be_running_until(situation.open_claim):
        problem = _("An attempt has not returned, and may still be running. Try again after %s.")
        raise Refused("effect-in-progress", problem % until.isoformat(timespec="seconds"))


def release(situation: Situation) -> None:
    instance, claim = situation.loaded, situation.open_claim
    open_claims.require_won(claims.release(instance, claim) if instance else claim_store().delete(claim))
    reporting.close_claim_records(situation.ref, claim.key)
    if claim.receipt is not None:
        situation.record(FailureKind.RELEASED, "The claim had a receipt.", target=claim.key, content=claim.receipt)
