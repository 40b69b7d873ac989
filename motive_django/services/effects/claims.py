"""The life of a send's claim, whoever carries it on: its sender, a later send, the scanner, an operator."""

import json
from typing import Any, NamedTuple, TypeVar, cast

from django.db import transaction

from motive_django.chart import codec, registry
from motive_django.chart.compiler import Configuration, Edge, Machine, Plan
from motive_django.chart.definition import ROLE, SYSTEM, Actor, Call, Effect, Snapshot, deep_copy, name_of
from motive_django.chart.definition.values import Timeout
from motive_django.chart.errors import EffectFailed, Refused
from motive_django.chart.fold.hidden_errors import conceal
from motive_django.chart.fold.run import Run
from motive_django.fields import parse_call
from motive_django.services.effects import attempts
from motive_django.services.step import locking, mailbox, reporting, requests
from motive_django.services.step.commit import commit
from motive_django.services.step.locking import OUTAGES, LoadedInstance, RowIsLocked
from motive_django.services.step.requests import RESERVED_PREFIX, Request
from motive_django.services.step.state_rows import TIMER
from motive_django.stores import Claim, claim_store, diary, snapshot_store, sql
from motive_django.stores.ports import ERASED, ClaimState

R = TypeVar("R", bound=Run)


class StoredCall(NamedTuple):
    """The JSON in a claim's `call`: all that someone else needs to commit its step."""

    event: str
    payload: str
    actor: str
    version: int
    position: int
    state: str
    chosen: list[tuple[int, list[str]]]  # each transition's place among the candidates, and the states that it joins
    context: str | None  # sealed; None if the sender changed nothing in it
    failed: str | None = None  # if nobody waits for it: the event that its release queues
    edited: bool = False  # the sender changed a field, and so becomes an author with the step
    roles: list[str] | None = None  # the sender's, so that ROLES cannot stop a step that is paid for
    locale: list[Any] | None = None  # the sender's language and time zone, for the input that came with it
    trace_context: str | None = None
    checks: str | None = None  # sealed, like the next; None if the step checks no page
    submission: str | None = None  # its content

    @classmethod
    def of(cls, claim: Claim) -> "StoredCall":
        return cls(**json.loads(claim.call))


class ClaimedStep(NamedTuple):
    """The step that a claim was made for."""

    request: Request
    plan: Plan
    effect: Effect
    context: Any  # with the sender's edits, and what `.validate` cleaned
    checks: str | None = None
    submission: str | None = None

    def resume(self, run: R) -> R:
        """Put a new run where the sender's was when it had chosen its transitions."""
        run.event, run.context, run.submitted = self.request.event, self.context, self.submission
        if self.checks:
            run.checks.resume(self.checks)
        return run


class Job(NamedTuple):
    attempt: attempts.Attempt
    effect: Effect
    call: Call
    trace_context: str | None
    first: bool = False  # this is the send that made the claim


def create(instance: LoadedInstance, claimed: ClaimedStep, text: str | None, *, unattended: bool, edited: bool) -> Job:
    """Claim the effect of a step. `text` is its context, unless that is still the stored one."""
    snapshot, head, request, plan = instance.snapshot, instance.head, claimed.request, claimed.plan
    seal = snapshot_store().seal
    assert plan.effect
    candidates = _candidates(instance.config, type(request.event))
    failed = plan.effect.failed.stored_name if unattended and plan.effect.failed else None
    # Rules and guards are not asked again: after the effect, nothing may choose differently.
    chosen = [(candidates.index(edge), _route(edge)) for edge in plan.edges]
    has_roles = request.actor is not SYSTEM and (instance.machine.shared or head.tenant)
    roles = sorted(request.actor.held(ROLE)) if has_roles else None
    call = StoredCall(
        request.name, request.payload, request.actor.key, snapshot.version, head.position + 1,
        ",".join(snapshot.state), chosen, text and seal(text), failed, edited, roles,
        instance.locale() if instance.machine.pages else None,
        request.trace_context or reporting.tracer.current(),
        claimed.checks and seal(claimed.checks), claimed.submission and seal(claimed.submission),
    )._asdict()  # fmt: skip
    attempt = attempts.first_attempt(
        plan.effect, head.now, instance_id=head.number, request_id=request.id, digest=request.fingerprint(),
        token=head.token, fingerprint=codec.fingerprint(snapshot.state, snapshot.context), call=json.dumps(call),
    )  # fmt: skip
    with sql.together():
        instance.mark(claim_due=attempt.claim.lease_until, kept=unattended or head.kept)
        is_ours = claim_store().create(attempt.claim)
    if not is_ours:
        instance.mark(claim_due=head.claim_due)
        raise Refused("effect-in-progress")
    return _job(instance, attempt, claimed)._replace(first=True)


def take_over(instance: LoadedInstance, claim: Claim) -> Job | None:
    """Take over an unspent claim, under the lock. None means that the instance had to be parked."""
    if not content_is_unchanged(instance, claim):
        raise Refused("draft-changed")
    now = instance.head.now
    try:
        claimed = _claimed_step(instance, claim)
    except OUTAGES:
        raise
    except Exception as error:
        if isinstance(error, Refused) and error.code == "version-mismatch":
            raise
        if claim.receipt is None and claim.lease_until > now:
            raise Refused("effect-in-progress") from error
        instance.park("effect" if claim.receipt is None else "commit", error, claim.key)
        return None
    attempt = attempts.next_attempt(claim, claimed.effect, now)
    if attempt is None:
        instance.mark(claim_due=now)
        instance.park("effect", f"Nothing can tell whether {claim.effect} happened.", claim.key)
        return None
    if attempt.move != "commit":
        if claim.state is ClaimState.RUNNING:
            instance.record("effect-lapsed", f"An attempt at {claim.effect} outlived its lease.", target=claim.key)
        instance.mark(claim_due=attempt.claim.lease_until)
    return _job(instance, attempt, claimed)


def carry_out(machine: Machine, job: Job) -> Snapshot[Any] | EffectFailed:
    """Run the effect or its `reconcile`, outside any transaction, and commit. An exception says why it never will."""
    claim = job.attempt.claim
    if job.attempt.move != "commit":
        outcome = attempts.call_effect(job.attempt, job.effect, job.call, machine.name, job.trace_context)
        if isinstance(outcome, Exception):
            return _fail(machine, job.attempt, outcome)
        stored = attempts.complete(claim, outcome, machine.name, job.call.ref)
        claim = stored if stored and not stored.spent else claim._replace(receipt=outcome)
    return finish(machine, claim, park=not job.first)


def try_receipt(instance: LoadedInstance, claim: Claim, receipt: str) -> None:
    """Take the claim's step with an operator's receipt, and undo it. Refuses a receipt that the step fails on."""
    run = None
    try:
        with reporting.tracer.paused(), transaction.atomic(using=sql.alias()):
            claimed = _claimed_step(instance, claim)
            run = _replay(instance, claim._replace(receipt=receipt), claimed)
            run.take(claimed.plan)
            commit(instance, run, claimed.request, receipt=receipt)
            sql.check_constraints()
            transaction.set_rollback(True, using=sql.alias())
    except OUTAGES:
        raise
    except RowIsLocked:
        pass  # the receipt is not at fault, and a worker commits its step later
    except Exception as error:
        # What fails before it reads the receipt would fail with any, and the payment should be on record.
        if run and run.receipt_was_read:
            cause = error.__cause__ or error if isinstance(error, Refused) else error
            why = reporting.without_values(cause) if instance.machine.hidden else repr(cause)
            detail = "The step fails with this receipt. Give it as the effect returns it, or fix the chart."
            raise Refused("invalid-input", detail, {"receipt": why}) from error


@locking.retried
def finish(machine: Machine, claim: Claim, *, park: bool) -> Snapshot[Any]:
    """Commit the step of a complete claim. A failure leaves the claim its receipt, and is recorded."""
    is_committing = False
    try:
        with locking.atomic():
            instance = locking.lock(machine, {"number": claim.instance_id})
            is_spent = _is_undisturbed(instance, claim) and _spend(instance, claim)
            outcome = claim if is_spent else _look_again(instance, claim)
            if isinstance(outcome, Claim):
                is_committing = True
                return _commit(instance, outcome)
    except OUTAGES:
        raise
    except Exception as error:
        if not is_committing or (isinstance(error, Refused) and error.code == "version-mismatch"):
            raise
        # All was rolled back. A savepoint would save this second lock, but cost every send two round trips.
        with locking.atomic():
            instance = locking.lock(machine, {"number": claim.instance_id})
            if (unspent := claim_store().unspent(instance.head.number)) and unspent.key == claim.key:
                outcome = _not_committed(instance, claim, error, park)
            elif isinstance(error, Refused):
                outcome = _look_again(instance, claim)  # someone else has settled it since
            else:
                raise  # such as from an on_commit callback
    if isinstance(outcome, Refused):
        raise outcome
    return cast(Snapshot[Any], outcome)


def _is_undisturbed(instance: LoadedInstance, claim: Claim) -> bool:
    head = instance.head
    return head.token == claim.token and not (claim.spent or head.parked or instance.subject_changed())


def _spend(instance: LoadedInstance, claim: Claim) -> bool:
    """This comes before the step, so that a step which is itself a reset releases the claim."""
    with sql.together():
        reporting.close_claim_records(instance.head.ref, claim.key)
        return bool(attempts.change(claim, spent=True, call=json.dumps({"actor": parse_call(claim.call).get("actor")})))


def _look_again(instance: LoadedInstance, claim: Claim) -> Claim | Snapshot[Any] | Refused:
    """Spend the claim as it is stored now. Otherwise give what its sender is told, once that is on record."""
    current = claim_store().get(claim.key)
    # Someone else may have committed the step, and a reset have released its claim since.
    if current.spent if current else is_step(instance, StoredCall.of(claim).position, claim):
        return instance.snapshot
    if current is None:
        return Refused("conflict", snapshot=instance.snapshot)
    if instance.head.parked in ("paused", "subject"):
        return Refused("parked")
    if instance.subject_changed():
        instance.mark(parked=None)
        instance.park_if_subject_changed()
        return Refused("parked")
    if not content_is_unchanged(instance, current):
        why = f"{claim.effect} happened, but the draft was written meanwhile. The claim keeps the receipt."
        instance.record("draft-changed", why, target=claim.key, content=current.receipt, open=True)
        return Refused("conflict", snapshot=instance.snapshot)
    return current if _spend(instance, current) else Refused("effect-in-progress")


def _not_committed(instance: LoadedInstance, claim: Claim, error: Exception, park: bool) -> Refused:
    instance.mark(claim_due=instance.head.now)
    if isinstance(error, RowIsLocked):
        return Refused("effect-in-progress")  # a worker tries again
    if park:
        instance.mark(parked=None)
        instance.park("commit", error, claim.key)
    else:
        instance.record("commit-failed", error, target=claim.key)
    # Not the fold's own code: that would tell a person who has paid to correct a field.
    refusal = Refused("parked" if park else "internal-error")
    refusal.__cause__ = conceal(error, instance.machine.hidden)
    return refusal


def release(instance: LoadedInstance, claim: Claim) -> bool:
    """Delete an unspent claim and unfreeze its instance, unless someone else has written the claim since."""
    if not claim_store().delete(claim):
        return False
    _unfreeze(instance, claim, EffectFailed("An operator released its claim."))
    return True


def _unfreeze(instance: LoadedInstance, claim: Claim, error: Exception) -> None:
    """Follow the release of a claim. If nobody waits for its effect, the chart must be told."""
    instance.mark(claim_due=None, parked=still_parked(instance))
    call = parse_call(claim.call)
    if name := call.get("failed"):
        machine = registry.find(instance.head.chart)
        event = requests.failed_event(machine.events.get(name) if machine else None, error)
        recorded = {"id": claim.request_id, "digest": claim.request_id and claim.digest}
        payload = codec.encode(event)[0] if event else "{}"
        request = Request(name, SYSTEM, event, payload, {}, **recorded, trace_context=call.get("trace_context"))
        mailbox.add_failure(instance, call["state"], request)
    reporting.close_claim_records(instance.head.ref, claim.key)
    _wake_for_messages(instance)


def is_step(instance: LoadedInstance, position: int, claim: Claim) -> bool:
    """Whether the step at this position is the one that the claim's receipt committed."""
    rows = diary.page(instance.head.number, position - 1, 1)
    return claim.receipt is not None and any(row.position == position and row.receipt == claim.receipt for row in rows)


def has_step(instance: LoadedInstance, claim: Claim) -> bool:
    """Whether the present chart can read the claim's event, and has its transition in the instance's state."""
    try:
        return bool(_claimed_step(instance, claim))
    except OUTAGES:
        raise
    except Exception:
        return False


def content_is_unchanged(instance: LoadedInstance, claim: Claim) -> bool:
    snapshot = instance.snapshot
    return snapshot.token == claim.token or codec.fingerprint(snapshot.state, snapshot.context) == claim.fingerprint


@locking.retried
def _fail(machine: Machine, attempt: attempts.Attempt, error: Exception) -> EffectFailed:
    with locking.atomic():
        claim = attempt.claim
        instance = locking.lock(machine, {"number": claim.instance_id})
        was_open = claim_store().get(claim.key)  # otherwise someone else has released it, and has seen to the rest
        finding = attempts.fail(attempt, error, machine.name, instance.head.ref)
        if finding == "released" and was_open:
            _unfreeze(instance, claim, error)
        elif finding not in ("released", "taken-over") and instance.head.claim_due:
            instance.mark(claim_due=instance.head.now)
        if finding == "unanswered":
            instance.park("effect", error, claim.key)
    return attempts.require_released(finding, error)


def _replay(instance: LoadedInstance, claim: Claim, claimed: ClaimedStep) -> Run:
    """A run that is where the sender's was when it made the claim, and has the receipt."""
    run, call = claimed.resume(instance.run(claimed.request.actor)), StoredCall.of(claim)
    run.now = claim.created_at
    run.receipt, run.edited, run.locale = json.loads(claim.receipt or ""), call.edited, call.locale or run.locale
    return run


def _commit(instance: LoadedInstance, claim: Claim) -> Snapshot[Any]:
    claimed = _claimed_step(instance, claim)
    run = _replay(instance, claim, claimed)
    run.take(claimed.plan)
    snapshot = commit(
        instance, run, claimed.request, receipt=claim.receipt, claim_due=None, parked=still_parked(instance)
    )
    if run.writes:
        sql.check_constraints()
    _wake_for_messages(instance)
    return snapshot


def still_parked(instance: LoadedInstance) -> str | None:
    return None if instance.head.parked in ("effect", "commit") else instance.head.parked


def _wake_for_messages(instance: LoadedInstance) -> None:
    if instance.head.mail_due:
        reporting.wake_workers(reporting.MESSAGES)


def _claimed_step(instance: LoadedInstance, claim: Claim) -> ClaimedStep:
    machine, call = instance.machine, StoredCall.of(claim)
    if call.actor == ERASED:
        raise LookupError(f"The sender of {call.event} was erased, and its data with them.")
    context = instance.snapshot.context
    if call.context:
        _, context = locking.restore(machine, call.version, call.state, "", call.context)
    is_timer = call.event.startswith(TIMER)
    event = Timeout(state="") if is_timer else codec.restore(machine.events[call.event], call.payload)
    candidates = _candidates(instance.config, type(event))
    plan = machine.plan(instance.config, tuple(_find(candidates, *choice) for choice in call.chosen))
    if is_timer:
        event = Timeout(state=plan.edges[0].source.name)
    if plan.effect is None or name_of(plan.effect.fn) != claim.effect:
        raise LookupError(f"{call.event} no longer has the effect {claim.effect} in this state.")
    without_id = None if call.failed else RESERVED_PREFIX + instance.head.id
    id, digest = (claim.request_id, claim.digest) if claim.request_id else (without_id, None)
    sender = Actor.from_key(call.actor)
    sender = sender if call.roles is None else sender.with_roles(call.roles)
    request = Request(call.event, sender, event, call.payload, {}, id, digest, call.trace_context)
    checks, submission = (sealed and snapshot_store().unseal(sealed) for sealed in (call.checks, call.submission))
    return ClaimedStep(request, plan, plan.effect, context, checks, submission)


def _candidates(config: Configuration, event: type) -> list[Edge]:
    if event is Timeout:
        return [timer for node in config.nodes for timer in node.timers if timer.effect]
    return config.candidates(event)


def _route(edge: Edge) -> list[str]:
    return [node.name for node in (edge.source, *edge.targets)]


def _find(candidates: list[Edge], index: int, route: list[str]) -> Edge:
    """A chosen transition, after a deploy that may have reordered the transitions or renamed their states."""
    same_route = (edge for edge in (*candidates[index : index + 1], *candidates) if _route(edge) == route)
    return next(same_route, None) or candidates[index]


def _job(instance: LoadedInstance, attempt: attempts.Attempt, claimed: ClaimedStep) -> Job:
    snapshot, request, claim = instance.snapshot, claimed.request, attempt.claim
    submission = None
    if claimed.submission or instance.head.submitted:
        run = instance.run(request.actor)
        run.now, run.submitted = claim.created_at, claimed.submission
        submission = run.read_submission()
    call = Call(
        claim.key, snapshot.ref, snapshot.id, snapshot.owner, request.actor, deep_copy(claimed.context),
        deep_copy(request.event), claim.attempts, submission,
    )  # fmt: skip
    return Job(attempt, claimed.effect, call, request.trace_context)
