"""Deleting instances, and erasing a person's data."""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from django.utils.translation import gettext as _

from motive_django.chart.definition import GROUP, SYSTEM, Actor
from motive_django.chart.errors import Refused, gettext_noop
from motive_django.fields import parse_call
from motive_django.services.effects import attempts, spending
from motive_django.services.effects.attempts import sender_of
from motive_django.services.effects.once import PREFIX
from motive_django.services.host import users
from motive_django.services.ops import common, open_claims
from motive_django.services.ops.common import Situation, operating, require
from motive_django.services.step import deletion, family, locking, reporting
from motive_django.services.step.commit import offer_deferred
from motive_django.services.step.loaded import LoadedInstance
from motive_django.stores import (
    assignments,
    children,
    claim_store,
    diary,
    failures,
    instances,
    messages,
    outbox,
    participants,
    submissions,
)
from motive_django.stores.failures import FailureKind
from motive_django.stores.ports import ERASED, ERASED_RECEIPT, Claim, Head
from motive_django.stores.queries import trouble

UNFINISHED = gettext_noop("Only a finished instance with no work left can be purged, and so must its children be.")


@locking.retried
def purge(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Delete a finished instance that has no work left, and nothing that waits for an operator, with its children."""
    with operating("purge", ref, actor, reason, token) as (instance, situation):
        members = _family(instance, situation)
        if problem := why_not_purge(instance.head, situation) or (any(own.claim for _, own in members) and UNFINISHED):
            raise Refused("discard-refused", _(problem))
        for member, own in members:
            _delete(member, own, ())


def why_not_purge(head: Head, situation: Situation) -> str | None:
    if head.parent and children.spawning_states([head.ref]):
        return gettext_noop("Its parent is still in the state that started it.")
    has_work = not head.done or situation.claim or situation.waiting[0] or deletion.has_outbox_work(head)
    return UNFINISHED if has_work or trouble.has_unfinished_descendant(head.number) else None


def would_park_parent(head: Head) -> bool:
    """Whether erasing it would leave its parent waiting for a child that is gone."""
    return bool(head.parent and children.awaited([head.ref]))


def _family(instance: LoadedInstance, situation: Situation) -> list[tuple[LoadedInstance, Situation]]:
    return [(one, situation if one is instance else Situation.of(one.head)) for one in common.locked_family(instance)]


def erase(ref: Any, *, actor: Any, reason: str, token: str | None = None) -> bool:
    """Delete an instance in any state, with its children.

    Given a user or an Actor, delete all that they own, and their data elsewhere. False means that there was none.
    Given "once:KEY", delete the result of that `run_once`.
    """
    if not isinstance(ref, str):
        return _erase_person(common.authorise("erase", actor, reason), Actor.of(ref), reason, token)
    if ref.startswith(PREFIX):
        _erase_result(ref, actor, reason, token)
    else:
        _erase_instance(ref, actor, reason, token)
    return True


@locking.retried
def _erase_instance(ref: str, actor: Any, reason: str, token: str | None, owner: str | None = None) -> None:
    with operating("erase", ref, actor, reason, token) as (instance, situation):
        if owner not in (None, instance.head.owner):  # it has been handed over since it was listed
            raise Refused("not-found")
        members = _family(instance, situation)
        refs = {member.head.ref for member, _ in members}
        for member, own in members:
            _delete(member, own, refs)
    if instance.head.parent:
        family.park_parents_of_vanished(instances.numbers_by_ref([instance.head.parent]).values())


def _delete(instance: LoadedInstance, situation: Situation, relatives: Collection[str]) -> None:
    """Each piece of unfinished work leaves a record that waits for an operator, with its name and key but no data."""
    head, claim = instance.head, situation.claim
    dropped = []
    work = outbox.of_instance(head.number).exclude(name=assignments.CHECK).order_by("number")
    for key, name, state, to in work.values_list("key", "name", "state", "receiver"):
        if state is not None:
            dropped.append((key, f"An activity of {state} had not ended."))
        elif outbox.is_intent(name):
            dropped.append((key, f"The intent {name} was not delivered."))
        elif name.startswith(outbox.TOLD) and to not in relatives:
            dropped.append((key, f"The event {name.removeprefix(outbox.TOLD)} was not told to {to}."))
    # The owner's own commands go with their instance.
    for name in messages.queued_events(head.number, but="" if head.owner == SYSTEM.key else head.owner):
        dropped.append((name, f"The queued event {name} was not applied."))
    if claim:
        dropped.append((claim.key, f"The step of {claim.effect} was not committed. {_outcome(claim)}"))
    deletion.delete_instances([head])
    failures.blank_open_records(head.ref, situation.claim_key)
    for target, what in dropped:
        instance.record(FailureKind.ABANDONED, f"The instance was deleted. {what}", target=target, open=True)


@locking.retried
def _erase_result(ref: str, actor: Any, reason: str, token: str | None) -> None:
    """The claim stays, with a digest that no fingerprint has, so `run_once` refuses its key from now on."""
    with common.operating_on_once("erase", ref, actor, reason, token) as (_none, situation):
        require(not situation.claim, _("It has no result yet. Record its receipt or release its claim first."))
        if claim := claim_store().get(ref):
            open_claims.require_won(claim.spent and attempts.change(claim, receipt=ERASED_RECEIPT, digest=ERASED))
        failures.scrub(ref)
        failures.blank_open_records(ref, None)


def _erase_person(operator: Actor, person: Actor, reason: str, token: str | None) -> bool:
    key = person.key
    if person is SYSTEM or not key or key.startswith(GROUP):
        raise Refused("malformed", _("Only a person can be erased. Pass a user, or the Actor of a person."))
    common.require_token(token, common.stamp(person))
    # One instance at a time, so that no lock waits for another. After a crash, erasing again finishes the job.
    owned = instances.tokens_owned_by(key)
    for ref in owned:
        with locking.unless_deleted():
            _erase_instance(ref, operator, reason, None, owner=key)
    # A claim store need not keep its claims in our table, so it is asked about each instance with an open claim.
    sending = [n for n in instances.with_claims() if (claim := claim_store().unspent(n)) and sender_of(claim) == key]
    touched, half_erased = instances.touched_by(key)
    for number in sorted({*touched, *half_erased, *sending}):
        with locking.unless_deleted():
            _commit_step_with_receipt(number, key)
            _remove_from(number, key)
    has_other_rows = _erase_other_rows(operator, person, reason)
    return bool(owned or sending or touched or has_other_rows)


@locking.retried
def _erase_other_rows(operator: Actor, person: Actor, reason: str) -> bool:
    """Erase a person from failure records, participants and assignments. Gives whether the first two had them."""
    with locking.atomic():
        found = failures.anonymise_records(person.key) or participants.held_by(person.key).exists()
        participants.erase(person.key, has_account=person.user is not None)
        users.unassign(person.key, "a person who was erased")
        reporting.record("", "", FailureKind.ERASE, reason, actor=operator.key)
    return bool(found)


def _commit_step_with_receipt(number: int, person: str) -> None:
    """A step whose effect has run can be committed only while the claim still has the command and the receipt."""
    claim = claim_store().unspent(number)
    if claim and claim.receipt is not None and sender_of(claim) == person:
        with suppress(Refused):
            with locking.atomic():
                machine = locking.lock_any({"number": number}).machine
            spending.commit_step(machine, claim, park=True)


@locking.retried
def _remove_from(number: int, person: str) -> None:
    with locking.atomic():
        _remove_from_locked(locking.lock(None, {"number": number}), person)


def _remove_from_locked(instance: LoadedInstance, person: str) -> None:
    """Remove a person's data from another's instance. Claims and request ids stay, so no effect can run again."""
    number, store = instance.head.number, claim_store()
    receipts = diary.anonymise_steps(number, person)
    submissions.anonymise(number, person)
    keys = outbox.anonymise_activities(number, person)
    names = messages.delete_sent_by(number, person)
    if instance.head.deferring:
        offer_deferred(instance.head, None)  # the one that was on offer may have been theirs
    messages.reschedule(number)
    others = []
    for claim in list(store.spent(number)):
        # A step's diary row has the time at which its claim was created.
        if sender_of(claim) == person or (claim.created_at, claim.receipt) in receipts:
            attempts.change(claim, receipt=ERASED_RECEIPT, call="")
            keys.append(claim.key)
        else:
            others.append(claim.key)
    if unspent := store.unspent(number):
        (keys if _erase_unspent(instance, person) else others).append(unspent.key)
    failures.blank_records(instance.head.ref, person, [*keys, *names], others)


def _erase_unspent(instance: LoadedInstance, person: str) -> bool:
    """Without its command the effect cannot be tried again, so the instance parks and an operator decides."""
    # A receipt is stored without the head's lock, so the claim can change between these two calls.
    while (claim := claim_store().unspent(instance.head.number)) and sender_of(claim) in (person, ERASED):
        call = json.dumps(parse_call(claim.call) | {"actor": ERASED, "payload": "", "roles": None})
        if attempts.change(claim, call=call, receipt=claim.receipt and ERASED_RECEIPT):
            if sender_of(claim) == person:
                why = f"The sender of {claim.effect} was erased, so its step cannot be committed. {_outcome(claim)}"
                instance.record(FailureKind.ABANDONED, why, target=claim.key, open=True)
            return True
    return False


def _outcome(claim: Claim) -> str:
    return "The effect may have happened." if claim.receipt is None else "The effect happened."
