"""Deleting instances, and people."""

from contextlib import suppress
from typing import Any

from django.utils.translation import gettext as _

from motive_django.chart.actors import GROUP, SYSTEM, Actor
from motive_django.chart.errors import Refused
from motive_django.services import discarding, failures, leaving, ledger, visits
from motive_django.services.once import PREFIX
from motive_django.services.ops import traces
from motive_django.services.ops.gate import Standing, authorise, operating, require, require_token, stamp
from motive_django.stores import casework, claim_store, outbox


def purge(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Delete a finished instance that has no work left, and nothing that waits for an operator."""
    with operating("purge", ref, actor, reason, token) as (visit, standing):
        head = visit.head
        if not head.done or standing.claim or standing.waiting[0] or outbox.has_any(head.number):
            raise Refused("discard-refused", _("Only a finished instance with no work left can be purged."))
        _delete(visit, standing)


def erase(ref: Any, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Delete an instance in any state. Given a user or an Actor: all that they own, and their trail elsewhere.

    Given "once:KEY", delete the result of that `run_once`.
    """
    if isinstance(ref, str) and ref.startswith(PREFIX):
        _erase_result(ref, authorise("erase", actor, reason), reason, token)
        return
    if isinstance(ref, str):
        with operating("erase", ref, actor, reason, token) as (visit, standing):
            _delete(visit, standing)
        return
    operator, person = authorise("erase", actor, reason), Actor.of(ref)
    if person is SYSTEM or not person.key or person.key.startswith(GROUP):
        raise Refused("malformed", _("Name a person."))
    require_token(token, stamp(person))
    # One instance at a time, so that no lock waits for another. After a crash, erasing again finishes the job.
    for owned in casework.owned_by(person.key):
        with suppress(Refused):  # deleted meanwhile
            erase(owned, actor=operator, reason=reason)
    traces.remove(person.key)
    with visits.atomic():
        leaving.unassign(person.key, "a person who was erased")
        failures.record("", "", "erase", reason, actor=operator.key)


def _delete(visit: visits.Visit, standing: Standing) -> None:
    """Each piece of unfinished work leaves a record that waits for an operator, with its name and key but no data."""
    head, claim = visit.head, standing.claim
    dropped = [
        (key, f"The intent {name} was not delivered." if state is None else f"An activity of {state} had not ended.")
        for key, name, state in casework.intents(head.number).order_by("number").values_list("key", "name", "state")
    ]
    # The owner's own commands go with their instance.
    for name in casework.queued_events(head.number, but="" if head.owner == SYSTEM.key else head.owner):
        dropped.append((name, f"The queued event {name} was not applied."))
    if claim:
        dropped.append((claim.key, f"The step of {claim.effect} was not committed. {traces.outcome(claim)}"))
    discarding.delete(head)
    casework.blank_waiting(head.ref, claim.key if claim else None)
    for target, what in dropped:
        visit.record("abandoned", f"The instance was deleted. {what}", target=target, open=True)


def _erase_result(ref: str, operator: Actor, reason: str, token: str | None) -> None:
    """The claim stays, with a digest that no fingerprint has, so `run_once` refuses its key from now on."""
    with visits.atomic():
        standing = Standing.at(ref)
        standing.require_unchanged(token)
        require(not standing.claim, _("It has no result yet. Record its receipt or release its claim first."))
        if claim := claim_store().get(ref):
            erased = claim.spent and ledger.change(claim, receipt=casework.ERASED_RECEIPT, digest=casework.ERASED)
            require(erased, _("The claim has just changed."))
        casework.scrub(ref)
        casework.blank_waiting(ref, None)
        failures.record("", ref, "erase", reason, actor=operator.key, target=ref)
