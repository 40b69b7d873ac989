"""Deleting instances, and people."""

from contextlib import suppress
from typing import Any

from django.utils.translation import gettext as _

from motive_django.chart.definition.actors import GROUP, SYSTEM, Actor
from motive_django.chart.errors import Refused
from motive_django.services.effects import attempts
from motive_django.services.effects.once import PREFIX
from motive_django.services.host import users
from motive_django.services.ops import personal_data
from motive_django.services.ops.common import Situation, authorise, operating, require, require_token, stamp
from motive_django.services.step import deletion, locking, reporting
from motive_django.stores import claim_store, failures, instances, messages, outbox, ports


def purge(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Delete a finished instance that has no work left, and nothing that waits for an operator."""
    with operating("purge", ref, actor, reason, token) as (instance, situation):
        head = instance.head
        if not head.done or situation.claim or situation.waiting[0] or outbox.has_any(head.number):
            raise Refused("discard-refused", _("Only a finished instance with no work left can be purged."))
        _delete(instance, situation)


def erase(ref: Any, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Delete an instance in any state. Given a user or an Actor: all that they own, and their trail elsewhere.

    Given "once:KEY", delete the result of that `run_once`.
    """
    if isinstance(ref, str) and ref.startswith(PREFIX):
        _erase_result(ref, authorise("erase", actor, reason), reason, token)
        return
    if isinstance(ref, str):
        with operating("erase", ref, actor, reason, token) as (instance, situation):
            _delete(instance, situation)
        return
    operator, person = authorise("erase", actor, reason), Actor.of(ref)
    if person is SYSTEM or not person.key or person.key.startswith(GROUP):
        raise Refused("malformed", _("Name a person."))
    require_token(token, stamp(person))
    # One instance at a time, so that no lock waits for another. After a crash, erasing again finishes the job.
    for owned in instances.tokens_owned_by(person.key):
        with suppress(Refused):  # deleted meanwhile
            erase(owned, actor=operator, reason=reason)
    personal_data.remove(person.key)
    with locking.atomic():
        users.unassign(person.key, "a person who was erased")
        reporting.record("", "", "erase", reason, actor=operator.key)


def _delete(instance: locking.LoadedInstance, situation: Situation) -> None:
    """Each piece of unfinished work leaves a record that waits for an operator, with its name and key but no data."""
    head, claim = instance.head, situation.claim
    dropped = [
        (key, f"The intent {name} was not delivered." if state is None else f"An activity of {state} had not ended.")
        for key, name, state in outbox.of_instance(head.number).order_by("number").values_list("key", "name", "state")
    ]
    # The owner's own commands go with their instance.
    for name in messages.queued_events(head.number, but="" if head.owner == SYSTEM.key else head.owner):
        dropped.append((name, f"The queued event {name} was not applied."))
    if claim:
        dropped.append((claim.key, f"The step of {claim.effect} was not committed. {personal_data.outcome(claim)}"))
    deletion.delete_instance(head)
    failures.blank_waiting(head.ref, claim.key if claim else None)
    for target, what in dropped:
        instance.record("abandoned", f"The instance was deleted. {what}", target=target, open=True)


def _erase_result(ref: str, operator: Actor, reason: str, token: str | None) -> None:
    """The claim stays, with a digest that no fingerprint has, so `run_once` refuses its key from now on."""
    with locking.atomic():
        situation = Situation.at(ref)
        situation.require_unchanged(token)
        require(not situation.claim, _("It has no result yet. Record its receipt or release its claim first."))
        if claim := claim_store().get(ref):
            erased = claim.spent and attempts.change(claim, receipt=ports.ERASED_RECEIPT, digest=ports.ERASED)
            require(erased, _("The claim has just changed."))
        failures.scrub(ref)
        failures.blank_waiting(ref, None)
        reporting.record("", ref, "erase", reason, actor=operator.key, target=ref)
