"""Recording whether an effect happened, and closing failure records. The ref of a `run_once` is "once:KEY"."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.utils.translation import gettext as _

from motive_django.chart import registry
from motive_django.chart.errors import Refused
from motive_django.services.effects import attempts, claims
from motive_django.services.effects.once import PREFIX
from motive_django.services.ops.common import Situation, authorise, operating, operating_on_once, require
from motive_django.services.step import locking, reporting
from motive_django.services.step.locking import LoadedInstance
from motive_django.stores import Claim, claim_store, failures, sql


def record_receipt(ref: str, receipt: Any, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Say that the effect of the open claim happened, and commit its step."""
    with _operating_on_claim("record_receipt", ref, actor, reason, token) as (instance, claim):
        require(claim.receipt is None, _("The claim has a receipt already."))
        text = attempts.receipt_text(receipt)
        if instance:
            claims.try_receipt(instance, claim, text)
        completed = attempts.change(claim, receipt=text, spent=instance is None)
        require(completed, _("The claim has just changed. Reload it first."))
        reporting.close_claim_records(ref, claim.key)
        if instance and instance.head.parked == "effect":
            instance.mark(parked=None)  # so that the scanner commits the step, if this process stops first
    if machine := instance and registry.find(instance.head.chart):
        with suppress(Refused):  # the receipt is safe, and the status shows why its step must wait
            claims.finish(machine, claim, park=True)


def release_claim(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Say that the effect did not happen, or was undone. The next send runs it under a new key."""
    with _operating_on_claim("release_claim", ref, actor, reason, token) as (instance, claim):
        if claim.receipt is None and (until := attempts.may_run_until(claim)) > sql.now():
            problem = _("An attempt has not returned, and may still be running. Try again after %s.")
            raise Refused("effect-in-progress", problem % until.isoformat(timespec="seconds"))
        released = claims.release(instance, claim) if instance else claim_store().delete(claim)
        require(released, _("The claim has just changed. Reload it first."))
        reporting.close_claim_records(ref, claim.key)
        if claim.receipt is not None:
            chart = instance.head.chart if instance else ""
            reporting.record(
                chart, ref, "released", "The claim had a receipt.", target=claim.key, content=claim.receipt
            )


def acknowledge(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Close the failure records that wait for an operator. Those of an unspent claim close when it is settled."""
    operator = authorise("acknowledge", actor, reason)
    with locking.atomic():
        situation = Situation.at(ref)
        situation.require_unchanged(token)
        chart = failures.acknowledge(ref, situation.waiting[1], situation.claim.key if situation.claim else None)
        require(chart is not None, _("Nothing can be acknowledged. For a claim, record its receipt or release it."))
        reporting.record(chart or "", ref, "acknowledge", reason, actor=operator.key)


@contextmanager
def _operating_on_claim(
    action: str, ref: str, actor: Any, reason: str, token: str | None
) -> Iterator[tuple[LoadedInstance | None, Claim]]:
    with ExitStack() as stack:
        if ref.startswith(PREFIX):
            instance, situation = None, stack.enter_context(operating_on_once(action, ref, actor, reason, token))
        else:
            instance, situation = stack.enter_context(operating(action, ref, actor, reason, token))
        if situation.claim is None:
            raise Refused("conflict", _("There is no open claim to settle."))
        yield instance, situation.claim
