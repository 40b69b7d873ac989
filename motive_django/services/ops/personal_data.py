"""Taking a person out of other people's instances. Claims and request ids stay, so no effect can run again."""

import json
from contextlib import suppress

from motive_django.chart.errors import Refused
from motive_django.fields import parse_call
from motive_django.services.effects import attempts, claims
from motive_django.services.step import locking
from motive_django.services.step.locking import LoadedInstance
from motive_django.stores import Claim, claim_store, diary, failures, instances, messages, outbox
from motive_django.stores.ports import ERASED, ERASED_RECEIPT


def remove(person: str) -> None:
    # A claim store need not keep its claims in our table, so it is asked about each frozen instance.
    sending = [n for n in instances.with_claims() if (claim := claim_store().unspent(n)) and _sender(claim) == person]
    for number in sorted({*instances.touched_by(person), *sending}):
        with suppress(Refused):  # deleted meanwhile
            _commit_paid_step(number, person)
            with locking.atomic():
                _remove_from(locking.lock(None, {"number": number}), person)
    failures.anonymise_records(person)


def _commit_paid_step(number: int, person: str) -> None:
    """A step whose effect has run can be committed only while the claim still has the command and the receipt."""
    claim = claim_store().unspent(number)
    if claim and claim.receipt is not None and _sender(claim) == person:
        with suppress(Refused):
            with locking.atomic():
                machine = locking.lock_any({"number": number}).machine
            claims.finish(machine, claim, park=True)


def _remove_from(instance: LoadedInstance, person: str) -> None:
    number, store = instance.head.number, claim_store()
    paid = diary.anonymise_steps(number, person)
    keys = outbox.anonymise_activities(number, person)
    names = messages.delete_sent_by(number, person)
    messages.reschedule(number)
    others = []
    for claim in list(store.spent(number)):
        # A step has the time of its claim.
        if _sender(claim) == person or (claim.created_at, claim.receipt) in paid:
            attempts.change(claim, receipt=ERASED_RECEIPT, call="")
            keys.append(claim.key)
        else:
            others.append(claim.key)
    if unspent := store.unspent(number):
        (keys if _erase_unspent(instance, person) else others).append(unspent.key)
    failures.blank_records(instance.head.ref, person, [*keys, *names], others)


def _erase_unspent(instance: LoadedInstance, person: str) -> bool:
    """Without its command the effect cannot be tried again, so the instance parks and an operator decides."""
    # A receipt is stored without the head's lock, so the fence can move between these two calls.
    while (claim := claim_store().unspent(instance.head.number)) and _sender(claim) in (person, ERASED):
        call = json.dumps(parse_call(claim.call) | {"actor": ERASED, "payload": ""})
        if attempts.change(claim, call=call, receipt=claim.receipt and ERASED_RECEIPT):
            if _sender(claim) == person:
                why = f"The sender of {claim.effect} was erased, so its step cannot be committed. {outcome(claim)}"
                instance.record("abandoned", why, target=claim.key, open=True)
            return True
    return False


def outcome(claim: Claim) -> str:
    return "The effect may have happened." if claim.receipt is None else "The effect happened."


def _sender(claim: Claim) -> str | None:
    return parse_call(claim.call).get("actor")
