"""What operators can do. Each action needs its own permission and a reason, and leaves a record.

`token=` is the instance's token, or its `stamp`: the action is refused if that has changed since.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from motive_django.chart import codec, registry
from motive_django.chart.actors import SYSTEM, Actor
from motive_django.chart.errors import ChartError, Refused
from motive_django.chart.run import Run
from motive_django.chart.snapshot import Snapshot
from motive_django.models import Failure, Instance, OutboxIntent
from motive_django.services import (
    access,
    arming,
    claims,
    discarding,
    failures,
    ledger,
    mailbox,
    quarantine,
    visits,
    wakeups,
    worker,
)
from motive_django.services.commit import commit
from motive_django.services.once import PREFIX
from motive_django.services.requests import Request
from motive_django.services.saving import remains
from motive_django.services.visits import Visit
from motive_django.stores import Claim, Head, arms, claim_store, mail, outbox, snapshot_store, sql


def stamp(ref: str) -> str:
    """A value that changes with the content, and also with anything that an operator acts on."""
    head = snapshot_store().read(access.key_of_ref(ref))
    if head is None:
        raise Refused("not-found")
    return _stamp(head)


def pause(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Stop the instance taking writes and messages. Intents that are committed are still delivered."""
    with _operating("pause", ref, actor, reason, token) as visit:
        visit.mark(parked=None)
        visit.park("paused", "An operator paused it.")


def resume(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Let a parked instance go on. A claim that is still open no longer freezes it."""
    with _operating("resume", ref, actor, reason, token) as visit:
        _require(visit.head.parked, "It is not parked.")
        claim = claim_store().unspent(visit.head.number)
        if claim and claim.receipt is None and visit.head.claim_due:
            visit.mark(claim_due=None)
            visit.record("claim-open", f"The outcome of {claim.effect} is still unknown.", target=claim.key, open=True)
        visit.mark(parked=None)
        _retry_message(visit)


def retry(ref: str, *, actor: Any, reason: str, token: str | None = None, intent: str | None = None) -> None:
    """Try again now, with all attempts restored: the intent with this key, or else everything that failed."""
    with _operating("retry", ref, actor, reason, token, intent or "") as visit:
        failed = _intents(visit, intent).filter(troubled=True, fence=None)
        revived = failed.update(attempts=0, exhausted=False, due_at=visit.head.now)
        _require((intent is None and _retry_message(visit)) or revived, "Nothing has failed.")


def skip(ref: str, *, actor: Any, reason: str, token: str | None = None, intent: str | None = None) -> None:
    """Give up the intent with this key; or else the message that is stuck; or else the exhausted intents."""
    with _operating("skip", ref, actor, reason, token, intent or "") as visit:
        head = visit.head
        letter = mail.first(head.number) if intent is None else None
        if letter and (letter.attempts or head.quarantined == "message"):
            mailbox.drop(visit, letter)
            mail.reschedule(head.number)
            visit.record("skipped", "A message was skipped.", target=letter.name, content=letter.payload)
            holds = {"parked": head.parked, "quarantined": head.quarantined}
            visit.mark(**{hold: None if why == "message" else why for hold, why in holds.items()})
            return
        doomed = _intents(visit, intent).filter(**({} if intent else {"troubled": True, "exhausted": True}))
        rows = list(doomed)
        _require(rows, "Nothing is stuck.")
        for row in rows:
            visit.record("skipped", f"{row.name} was skipped.", target=row.key, content=row.payload)
        sql.rows(OutboxIntent).filter(number__in=[row.number for row in rows]).delete()
        outbox.promote(head.number)


def record_receipt(ref: str, receipt: Any, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Say that the effect of the open claim happened, and commit its step. For `run_once`, ref is "once:KEY"."""
    text = ledger.receipt_text(receipt)
    with _claimed("record_receipt", ref, actor, reason, token) as (visit, claim):
        _require(claim.receipt is None, "The claim has a receipt already.")
        _require(ledger.change(claim, receipt=text, spent=visit is None), "The claim has just changed.")
        failures.close(ref, claim.key)
    machine = visit and registry.find(visit.head.chart)
    with suppress(Refused):  # the receipt is safe, and `finish` has recorded why its step must wait
        if machine:
            claims.finish(machine, claim, park=True)


def release_claim(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Say that the effect did not happen, or was undone. The next send runs it under a new key."""
    with _claimed("release_claim", ref, actor, reason, token) as (visit, claim):
        _require(claims.release(visit, claim) if visit else claim_store().delete(claim), "The claim has just changed.")
        failures.close(ref, claim.key)
        if claim.receipt is not None:
            chart = visit.head.chart if visit else ""
            failures.record(chart, ref, "released", "The claim had a receipt.", target=claim.key, content=claim.receipt)


def acknowledge(ref: str, *, actor: Any, reason: str) -> None:
    """Close the failure records that wait for an operator, such as a late receipt's."""
    operator = _authorise("acknowledge", actor, reason)
    with visits.atomic():
        waiting = sql.rows(Failure).filter(ref=ref, open=True)
        chart = waiting.values_list("chart", flat=True).first()
        _require(waiting.update(open=False), "Nothing waits for an operator.")
        failures.record(chart or "", ref, "acknowledge", reason, actor=operator.key)


def repair(
    ref: str,
    *,
    actor: Any,
    reason: str,
    state: str | Sequence[str],
    context: Mapping[str, Any],
    token: str | None = None,
) -> Snapshot[Any]:
    """Replace the snapshot with one that is valid in the present chart. No actions run."""
    with _operating("repair", ref, actor, reason, token) as visit:
        head, machine = visit.head, visit.machine
        if head.version > machine.version:
            raise Refused("version-mismatch")
        if head.claim_due and not head.parked and not quarantine.diagnose(visit)[0]:
            raise Refused("effect-in-progress")
        leaves = tuple(sorted([state] if isinstance(state, str) else state))
        try:
            config = machine.config(leaves, ())
        except ChartError as error:
            raise Refused("unknown-state", errors={"state": str(error)}) from error
        content = codec.build(machine.context, codec.dump(dict(context)))
        origin = Snapshot(
            head.chart, machine.version, leaves, content, position=head.position, id=head.id, ref=head.ref
        )
        operator = access.who(actor)
        run = Run(machine, origin._replace(owner=Actor.from_key(head.owner)), operator, head.now, visit)
        run.conclude()
        visit.record("replaced", "The snapshot before its repair.", content=remains(head))
        # States that stay active keep their timers; those that the repair enters get theirs.
        armed, active = (arms.states(head.number), [node for node in config.nodes if node.arms and not config.done])
        arming.cancel_all(head.number, [name for name in armed if name not in [node.name for node in active]])
        before = [machine.nodes[name] for name in head.state.split(",") if name in machine.nodes]
        run.armed = {n: None for n in active if n.name not in armed and not any(map(n.holds, before))}
        visit.content = None
        lifted = {"quarantined": None} if head.quarantined == "snapshot" else {}
        return commit(visit, run, Request("repair", operator), **lifted)


def purge(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Delete a finished instance that has no work left."""
    with _operating("purge", ref, actor, reason, token) as visit:
        head = visit.head
        if not head.done or outbox.has_any(head.number) or claim_store().unspent(head.number):
            raise Refused("discard-refused", "Only a finished instance with no work left can be purged.")
        discarding.delete(head)


def erase(ref: Any, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Delete an instance in any state, with its failure records. Given a person, all that they own."""
    if not isinstance(ref, str):
        _authorise("erase", actor, reason)
        for owned in list(sql.rows(Instance).filter(owner=access.who(ref).key).values_list("ref", flat=True)):
            erase(owned, actor=actor, reason=reason)
        return
    with _operating("erase", ref, actor, reason, token) as visit:
        discarding.delete(visit.head)
        sql.rows(Failure).filter(ref=visit.head.ref).delete()


def _authorise(action: str, actor: Any, reason: str) -> Actor:
    operator = access.who(actor)
    if operator is not SYSTEM and not (operator.user and operator.user.has_perm(f"motive_django.{action}_instance")):
        raise Refused("forbidden")
    if not (reason and reason.strip()):
        raise Refused("malformed", errors={"reason": "Say why."})
    return operator


@contextmanager
def _operating(action: str, ref: str, actor: Any, reason: str, token: str | None, target: str = "") -> Iterator[Visit]:
    operator = _authorise(action, actor, reason)
    with visits.atomic():
        visit = visits.lock_any(access.key_of_ref(ref))
        if token is not None and token not in (visit.head.token, _stamp(visit.head)):
            raise Refused("conflict")
        yield visit
        visit.record(action, reason, actor=operator.key, target=target)
        wakeups.after_commit(worker.all_queues())


@contextmanager
def _claimed(action: str, ref: str, actor: Any, reason: str, token: str | None) -> Iterator[tuple[Visit | None, Claim]]:
    if not ref.startswith(PREFIX):
        with _operating(action, ref, actor, reason, token) as visit:
            claim = claim_store().unspent(visit.head.number)
            if claim is None:
                raise Refused("conflict", "It has no open claim.")
            yield visit, claim
        return
    operator = _authorise(action, actor, reason)
    with visits.atomic():
        claim = claim_store().get(ref)
        if claim is None or claim.spent or token not in (None, claim.fence):
            raise Refused("conflict" if claim else "not-found")
        yield None, claim
        failures.record("", ref, action, reason, actor=operator.key, target=ref)


def _stamp(head: Head) -> str:
    claim, letter = claim_store().unspent(head.number), mail.first(head.number)
    exhausted = sql.rows(OutboxIntent).filter(instance=head.number, troubled=True, exhausted=True)
    return codec.fingerprint(
        head.token, head.parked, head.quarantined, claim and (claim.key, claim.receipt, claim.attempts),
        letter and letter.attempts and letter.number, exhausted.count(),
    )  # fmt: skip


def _intents(visit: Visit, key: str | None) -> Any:
    return sql.rows(OutboxIntent).filter(instance=visit.head.number, **({"key": key} if key else {}))


def _retry_message(visit: Visit) -> bool:
    letter = mail.first(visit.head.number)
    if not (letter and letter.attempts):
        return False
    mail.change(letter.number, attempts=0, retry_at=visit.head.now)
    mail.reschedule(visit.head.number)
    if visit.head.parked == "message":
        visit.mark(parked=None)
    return True


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise Refused("conflict", problem)
