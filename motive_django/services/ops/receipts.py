"""Settling what only a person can find out: whether an effect happened. For `run_once`, ref is "once:KEY"."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.utils.translation import gettext as _

from motive_django.chart import registry
from motive_django.chart.errors import Refused
from motive_django.services import claims, failures, ledger, visits
from motive_django.services.once import PREFIX
from motive_django.services.ops.gate import Standing, authorise, operating, require
from motive_django.services.visits import Visit
from motive_django.stores import Claim, casework, claim_store, sql


def record_receipt(ref: str, receipt: Any, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Say that the effect of the open claim happened, and commit its step."""
    with _claimed("record_receipt", ref, actor, reason, token) as (visit, claim):
        require(claim.receipt is None, _("The claim has a receipt already."))
        text = ledger.receipt_text(receipt)
        if visit:
            claims.try_receipt(visit, claim, text)
        completed = ledger.change(claim, receipt=text, spent=visit is None)
        require(completed, _("The claim has just changed."))
        failures.close(ref, claim.key)
        if visit and visit.head.parked == "effect":
            visit.mark(parked=None)  # so that the scanner commits the step, should this process not get to it
    if machine := visit and registry.find(visit.head.chart):
        with suppress(Refused):  # the receipt is safe, and the status shows why its step must wait
            claims.finish(machine, claim, park=True)


def release_claim(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Say that the effect did not happen, or was undone. The next send runs it under a new key."""
    with _claimed("release_claim", ref, actor, reason, token) as (visit, claim):
        if claim.receipt is None and (until := ledger.may_run_until(claim)) > sql.now():
            problem = _("An attempt has not returned, and may still be running. Try again after %s.")
            raise Refused("effect-in-progress", problem % until.isoformat(timespec="seconds"))
        released = claims.release(visit, claim) if visit else claim_store().delete(claim)
        require(released, _("The claim has just changed."))
        failures.close(ref, claim.key)
        if claim.receipt is not None:
            chart = visit.head.chart if visit else ""
            failures.record(chart, ref, "released", "The claim had a receipt.", target=claim.key, content=claim.receipt)


def acknowledge(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Close the failure records that wait for an operator. Those of an unspent claim close when it is settled."""
    operator = authorise("acknowledge", actor, reason)
    with visits.atomic():
        standing = Standing.at(ref)
        standing.require_unchanged(token)
        chart = casework.acknowledge(ref, standing.waiting[1], standing.claim.key if standing.claim else None)
        require(chart is not None, _("Nothing can be acknowledged. A claim must be settled instead."))
        failures.record(chart or "", ref, "acknowledge", reason, actor=operator.key)


@contextmanager
def _claimed(action: str, ref: str, actor: Any, reason: str, token: str | None) -> Iterator[tuple[Visit | None, Claim]]:
    if ref.startswith(PREFIX):
        operator = authorise(action, actor, reason)
        # There is no head to lock: the claim's fence decides a race.
        with visits.atomic():
            standing = Standing.at(ref)
            standing.require_unchanged(token)
            yield None, _claim_of(standing)
            failures.record("", ref, action, reason, actor=operator.key, target=ref)
    else:
        with operating(action, ref, actor, reason, token) as (visit, standing):
            yield visit, _claim_of(standing)


def _claim_of(standing: Standing) -> Claim:
    if standing.claim is None:
        raise Refused("conflict", _("It has no open claim."))
    return standing.claim
