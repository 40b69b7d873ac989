"""What an operator's action does with an instance's unspent claim, so that no payment is left behind.

An unspent claim always freezes its instance, or has an open record. Only settling the claim closes that record.
"""

import json
from contextlib import suppress
from typing import Any

from django.utils.translation import gettext as _

from motive_django.chart import codec, registry
from motive_django.chart.definition import SYSTEM, Snapshot
from motive_django.chart.errors import Refused
from motive_django.fields import parse_call
from motive_django.services.effects import attempts, claimed_steps, spending
from motive_django.services.ops.situation import Situation, require
from motive_django.services.step import reporting
from motive_django.services.step.holds import Parked
from motive_django.services.step.loaded import LoadedInstance
from motive_django.services.step.mailbox import add_message
from motive_django.services.step.quarantine import stored_fields
from motive_django.services.step.requests import Request, is_retry
from motive_django.stores import Claim, Head, claim_store, instances, snapshot_store
from motive_django.stores.failures import FailureKind
from motive_django.stores.queries import counts, trouble

Fields = dict[str, Any]


def of_person(person: str) -> list[tuple[Head, Claim]]:
    """The unspent claims of the instances that a person owns, and those of their sends to others."""
    return _with_heads(counts.may_have_claim(instances.owned(person)) + instances.claimed_by(person))


def of_family(head: Head) -> list[tuple[Head, Claim]]:
    """The unspent claims of an instance and its descendants."""
    return _with_heads([head.number, *counts.may_have_claim(trouble.descendants(head.number))])


def _with_heads(numbers: list[int]) -> list[tuple[Head, Claim]]:
    found = (claim_store().unspent(number) for number in sorted(set(numbers)))
    heads = ((snapshot_store().read({"number": claim.instance_id}), claim) for claim in found if claim)
    return [(head, claim) for head, claim in heads if head]


def is_outdated(instance: LoadedInstance, claim: Claim) -> bool:
    """Whether the content is known to differ from what the effect was claimed for."""
    with suppress(Refused):
        return not claimed_steps.content_is_unchanged(instance, claim)
    return False


def can_commit(instance: LoadedInstance, claim: Claim | None) -> bool:
    """Whether the effect has happened, and nothing is known to keep its step back."""
    if claim is None or claim.receipt is None or instance.head.parked in (*spending.KEEP_STEP_BACK, Parked.COMMIT):
        return False
    with suppress(Refused):
        return claimed_steps.content_is_unchanged(instance, claim)
    return False


def commit_step(before: Situation) -> Snapshot[Any] | None:
    """After an action on a whole instance, commit the step of an effect that has happened, if it now can be."""
    if not (before.head and before.claim) or before.chosen_intents is not None:
        return None
    number, machine = before.head.number, registry.find(before.chart)
    with suppress(Refused):  # the receipt is safe, and the instance's status or records say why its step must wait
        head, claim = snapshot_store().read({"number": number}), claim_store().unspent(number)
        if head and claim and machine and can_commit(LoadedInstance(machine, head), claim):
            return spending.commit_step(machine, claim, park=True)
    return None


def report_outdated(instance: LoadedInstance, claim: Claim) -> None:
    """No worker can commit the claim's step now, so it must not go on freezing the instance."""
    why = f"The content has changed since {claim.effect} was claimed for it."
    instance.record(FailureKind.DRAFT_CHANGED, why, target=claim.key, content=claim.receipt, open=True)
    if instance.head.claim_due:
        instance.unfreeze()
        instance.park_for_claim(claim, why)


def move_to_snapshot(instance: LoadedInstance, claim: Claim, before: Fields | None, *, exactly: bool) -> bool:
    """Make the claim one for the repaired snapshot. False if that has no such step.

    `before` is the content that the effect was claimed for, if it is known. The edits that came with the send are
    made again in the fields that the repair left alone. With `exactly`, False also if a value or an edit would be lost.
    """
    snapshot, call = instance.snapshot, claimed_steps.StoredCall.of(claim)
    now, old = json.loads(codec.encode(snapshot.context)[0]), before or {}
    sent = stored_fields(instance.machine, call.version, call.state, call.context) if call.context else old
    edits = {name: value for name, value in (sent or {}).items() if name not in old or not codec.same(old[name], value)}
    shared = old.keys() & now.keys()
    left_alone = {name for name in shared if codec.same(old[name], now[name])}
    kept = {name: value for name, value in edits.items() if name in left_alone}
    is_exact = before is not None and sent is not None and kept.keys() == edits.keys() and left_alone == shared
    if exactly and not is_exact:
        return False
    context = snapshot_store().seal(codec.dump(now | kept)) if kept else None
    place = {"version": snapshot.version, "position": snapshot.position + 1, "state": ",".join(snapshot.state)}
    # The token stays, since an attempt that is still running knows its claim by that.
    changes: dict[str, Any] = {
        "fingerprint": codec.fingerprint(snapshot.state, snapshot.context),
        "call": json.dumps(call._asdict() | place | {"context": context}),
    }
    if not claimed_steps.has_step(instance, claim._replace(**changes)):
        return False
    change(claim, **changes)
    if len(kept) < len(edits):
        why = f"The context that {claim.effect} was given."
        instance.record(FailureKind.REPLACED, why, target=claim.key, content=json.dumps(sent))
    if claim.receipt is not None:
        instance.unpark(Parked.COMMIT)
    return True


def close(instance: LoadedInstance, claim: Claim) -> None:
    """Spend a claim with no step, because the repaired snapshot already has the effect's result."""
    require(claim.receipt is not None, _("Record the receipt first, or release the claim if nothing happened."))
    call = parse_call(claim.call)
    repeats = claimed_steps.has_step(instance, claim._replace(call=json.dumps(call | {"context": None})))
    require(not repeats, _("In this state the effect could run again. Keep the claim, or choose a later state."))
    change(claim, spent=True, call=json.dumps({"actor": call.get("actor")}))
    request = Request(claim.effect, SYSTEM, id=claim.request_id, digest=claim.digest)
    if request.id and not is_retry(instance, request):
        add_message(instance, request, None)  # so that a retry of its request does not run the effect again
    instance.end_holds_of_claim()
    reporting.close_claim_records(instance.head.ref, claim.key)
    why = f"The claim of {claim.effect} was closed with no step."
    instance.record(FailureKind.CLOSED, why, target=claim.key, content=claim.receipt)


def change(claim: Claim, **values: Any) -> None:
    require_won(attempts.change(claim, **values))


def require_won(write: object) -> None:
    """A claim is written without the head's lock, so a write can lose a race."""
    require(write, _("The claim has just changed. Reload it first."))
