"""The life of a send's claim, whoever carries it on: its sender, a later send, the scanner, an operator."""

import json
from typing import Any, NamedTuple

from django.db import IntegrityError, transaction

from motive_django.chart import codec
from motive_django.chart.actors import Actor
from motive_django.chart.errors import EffectFailed, Refused
from motive_django.chart.machine import Machine
from motive_django.chart.nodes import Edge
from motive_django.chart.plan import Plan
from motive_django.chart.run import Run
from motive_django.chart.snapshot import Snapshot
from motive_django.chart.values import detach
from motive_django.chart.work import Call, Effect, name_of
from motive_django.services import failures, ledger, visits, wakeups
from motive_django.services.commit import commit
from motive_django.services.requests import RESERVED_PREFIX, Request
from motive_django.services.visits import OUTAGES, Visit
from motive_django.stores import Claim, claim_store, diary, snapshot_store, sql


class Staged(NamedTuple):
    """The step that a claim was made for."""

    request: Request
    plan: Plan
    effect: Effect
    context: Any  # with the sender's edits, and what `.validate` cleaned


class Job(NamedTuple):
    attempt: ledger.Attempt
    effect: Effect
    call: Call
    first: bool = False  # this is the send that made the claim


def stake(visit: Visit, request: Request, plan: Plan, context: Any, text: str | None) -> Job:
    """Claim the effect of a plan. `text` is the context, unless that is still the stored one."""
    snapshot, head = visit.snapshot, visit.head
    assert plan.effect
    candidates = visit.machine.config(snapshot.state, snapshot.memory).candidates(type(request.event))
    call = {
        "event": request.name,
        "payload": request.payload,
        "actor": request.actor.key,
        "version": snapshot.version,
        "position": head.position + 1,
        "state": ",".join(snapshot.state),
        # Rules and guards are not asked again: after the effect, nothing may choose differently.
        "chosen": [(candidates.index(edge), _route(edge)) for edge in plan.edges],
        "context": text and snapshot_store().seal(text),
    }
    attempt = ledger.first_attempt(
        plan.effect, head.now, instance_id=head.number, request_id=request.id, digest=request.fingerprint(),
        token=head.token, fingerprint=codec.fingerprint(snapshot.state, snapshot.context), call=json.dumps(call),
    )  # fmt: skip
    if not claim_store().create(attempt.claim):
        raise Refused("effect-in-progress")
    visit.mark(claim_due=attempt.claim.lease_until)
    return _job(visit, attempt, Staged(request, plan, plan.effect, context))._replace(first=True)


def adopt(visit: Visit, claim: Claim) -> Job | None:
    """Take over an unspent claim, under the lock. None means that the instance had to be parked."""
    if not holds_content(visit, claim):
        raise Refused("draft-changed")
    now = visit.head.now
    try:
        staged = _staged(visit, claim)
    except OUTAGES:
        raise
    except Exception as error:
        if isinstance(error, Refused) and error.code == "version-mismatch":
            raise
        if claim.receipt is None and claim.lease_until > now:
            raise Refused("effect-in-progress") from error
        visit.park("effect" if claim.receipt is None else "commit", error, claim.key)
        return None
    attempt = ledger.next_attempt(claim, staged.effect, now)
    if attempt is None:
        visit.mark(claim_due=now)
        visit.park("effect", f"Nothing can tell whether {claim.effect} happened.", claim.key)
        return None
    if attempt.move != "commit":
        if not claim.raised:
            visit.record("effect-lapsed", f"An attempt at {claim.effect} outlived its lease.", target=claim.key)
        visit.mark(claim_due=attempt.claim.lease_until)
    return _job(visit, attempt, staged)


def carry_out(machine: Machine, job: Job) -> Snapshot[Any] | EffectFailed:
    """Run the effect or its `reconcile`, outside any transaction, and commit. An exception says why it never will."""
    claim, move, effect = job.attempt.claim, job.attempt.move, job.effect
    if move != "commit":
        outcome = ledger.attempt(effect.reconcile if move == "ask" and effect.reconcile else effect.fn, job.call)
        if isinstance(outcome, Exception):
            return _fail(machine, job.attempt, outcome)
        ledger.complete(claim, outcome, machine.name, job.call.ref)
        claim = claim._replace(receipt=outcome)
    return finish(machine, claim, park=not job.first)


def try_receipt(visit: Visit, claim: Claim, receipt: str) -> None:
    """Take the claim's step with an operator's receipt, and undo it. Refuses a receipt that the step fails on."""
    run = None
    try:
        with transaction.atomic(using=sql.alias()):
            staged = _staged(visit, claim)
            run = _replay(visit, claim._replace(receipt=receipt), staged)
            run.take(staged.plan)
            commit(visit, run, staged.request, receipt=receipt)
            sql.check_constraints()
            transaction.set_rollback(True, using=sql.alias())
    except OUTAGES:
        raise
    except Exception as error:
        # What fails before it reads the receipt would fail with any, and the payment should be on record.
        if run and run.receipt_was_read:
            cause = error.__cause__ or error if isinstance(error, Refused) else error
            why = failures.without_values(cause) if visit.machine.hidden else repr(cause)
            detail = "The step fails with this receipt. Give it as the effect would have returned it."
            raise Refused("invalid-input", detail, {"receipt": why}) from error


def finish(machine: Machine, claim: Claim, *, park: bool) -> Snapshot[Any]:
    """Commit the step of a complete claim. A failure leaves the claim its receipt, and is recorded."""
    try:
        return _finish(machine, claim, park)
    except IntegrityError as error:  # SQLite checks foreign keys only at the commit
        with visits.atomic():
            visit = visits.lock(machine, {"number": claim.instance_id})
            if not claim_store().unspent(visit.head.number):
                raise
            refusal = _not_committed(visit, claim, error, park)
        raise refusal from error


def _finish(machine: Machine, claim: Claim, park: bool) -> Snapshot[Any]:
    with visits.atomic():
        visit = visits.lock(machine, {"number": claim.instance_id})
        current = claim_store().get(claim.key)
        # Someone else may have committed the step, and a reset have released its claim since.
        if current.spent if current else is_step(visit, json.loads(claim.call)["position"], claim):
            return visit.snapshot
        if current is None:
            raise Refused("conflict", snapshot=visit.snapshot)
        if visit.head.parked in ("paused", "subject"):
            raise Refused("parked")
        if visit.subject_changed():
            visit.mark(parked=None)
            visit.park_if_subject_changed()
            refusal = Refused("parked")
        elif not holds_content(visit, current):
            why = f"{claim.effect} happened, but the draft was written meanwhile. The claim keeps the receipt."
            visit.record("draft-changed", why, target=claim.key, content=current.receipt, open=True)
            refusal = Refused("conflict", snapshot=visit.snapshot)
        else:
            try:
                with transaction.atomic(using=sql.alias()):
                    return _commit(visit, current)
            except OUTAGES:
                raise
            except Exception as error:
                if isinstance(error, Refused) and error.code == "version-mismatch":
                    raise
                refusal = _not_committed(visit, claim, error, park)
    raise refusal


def _not_committed(visit: Visit, claim: Claim, error: Exception, park: bool) -> Refused:
    visit.mark(claim_due=visit.head.now)
    if park:
        visit.mark(parked=None)
        visit.park("commit", error, claim.key)
    else:
        visit.record("commit-failed", error, target=claim.key)
    # Not the fold's own code: that would tell a person who has paid to correct a field.
    refusal = Refused("parked" if park else "internal-error")
    refusal.__cause__ = error
    return refusal


def release(visit: Visit, claim: Claim) -> bool:
    """Delete an unspent claim and thaw its instance, unless someone else has written the claim since."""
    if not claim_store().delete(claim):
        return False
    visit.mark(claim_due=None, parked=_still_parked(visit))
    _thawed(visit, claim)
    return True


def is_step(visit: Visit, position: int, claim: Claim) -> bool:
    """Whether the step at this position is the one that the claim's receipt committed."""
    rows = diary.page(visit.head.number, position - 1, 1)
    return claim.receipt is not None and any(row.position == position and row.receipt == claim.receipt for row in rows)


def holds_content(visit: Visit, claim: Claim) -> bool:
    snapshot = visit.snapshot
    return snapshot.token == claim.token or codec.fingerprint(snapshot.state, snapshot.context) == claim.fingerprint


def _fail(machine: Machine, attempt: ledger.Attempt, error: Exception) -> EffectFailed:
    with visits.atomic():
        claim = attempt.claim
        visit, finding = visits.lock(machine, {"number": claim.instance_id}), ledger.fail(attempt, error)
        if finding == "released" and not claim_store().unspent(visit.head.number):
            visit.mark(claim_due=None, parked=_still_parked(visit))
            _thawed(visit, claim)
        elif finding not in ("released", "taken-over") and visit.head.claim_due:
            visit.mark(claim_due=visit.head.now)
        if finding == "unanswered":
            visit.park("effect", error, claim.key)
        elif finding != "too-early":
            visit.record("effect-failed" if finding == "released" else "effect-unknown", error, target=claim.key)
    if finding == "released" and isinstance(error, EffectFailed):
        return error
    codes = {"unanswered": "parked", "too-early": "effect-in-progress"}
    raise Refused(codes.get(finding, "delivery-failed")) from error


def _replay(visit: Visit, claim: Claim, staged: Staged) -> Run:
    """A run that is where the sender's was when it made the claim, and has the receipt."""
    run = visit.run(staged.request.actor)
    run.now, run.event, run.context = claim.created_at, staged.request.event, staged.context
    run.receipt = json.loads(claim.receipt or "")
    return run


def _commit(visit: Visit, claim: Claim) -> Snapshot[Any]:
    staged = _staged(visit, claim)
    run = _replay(visit, claim, staged)
    run.take(staged.plan)
    # Spent before the commit, so that a step which is itself a reset releases it.
    if not ledger.change(claim, spent=True, call=json.dumps({"actor": staged.request.actor.key})):
        raise Refused("conflict")
    snapshot = commit(visit, run, staged.request, receipt=claim.receipt, claim_due=None, parked=_still_parked(visit))
    if run.writes:
        sql.check_constraints()
    _thawed(visit, claim)
    return snapshot


def _still_parked(visit: Visit) -> str | None:
    return None if visit.head.parked in ("effect", "commit") else visit.head.parked


def _thawed(visit: Visit, claim: Claim) -> None:
    failures.close(visit.head.ref, claim.key)
    if visit.head.mail_due:
        wakeups.after_commit({None})


def _staged(visit: Visit, claim: Claim) -> Staged:
    machine, call = visit.machine, json.loads(claim.call)
    context = visit.snapshot.context
    if call["context"]:
        _, context = visit.restore(call["version"], call["state"], "", call["context"])
    event = codec.restore(machine.events[call["event"]], call["payload"])
    config = machine.config(visit.snapshot.state, visit.snapshot.memory)
    candidates = config.candidates(type(event))
    plan = machine.plan(config, tuple(_find(candidates, *choice) for choice in call["chosen"]))
    if plan.effect is None or name_of(plan.effect.fn) != claim.effect:
        raise LookupError(f"{call['event']} no longer has the effect {claim.effect} in this state.")
    recorded = (claim.request_id, claim.digest) if claim.request_id else (RESERVED_PREFIX + visit.head.id, None)
    request = Request(call["event"], Actor.from_key(call["actor"]), event, call["payload"], {}, *recorded)
    return Staged(request, plan, plan.effect, context)


def _route(edge: Edge) -> list[str]:
    return [node.name for node in (edge.source, *edge.targets)]


def _find(candidates: list[Edge], index: int, route: list[str]) -> Edge:
    """A chosen transition, after a deploy that may have reordered the transitions or renamed their states."""
    same_route = (edge for edge in (*candidates[index : index + 1], *candidates) if _route(edge) == route)
    return next(same_route, None) or candidates[index]


def _job(visit: Visit, attempt: ledger.Attempt, staged: Staged) -> Job:
    snapshot, request, claim = visit.snapshot, staged.request, attempt.claim
    call = Call(
        claim.key, snapshot.ref, snapshot.id, snapshot.owner, request.actor, detach(staged.context),
        detach(request.event), claim.attempts,
    )  # fmt: skip
    return Job(attempt, staged.effect, call)
