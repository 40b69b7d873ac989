"""Firing a command whose transition has an effect: claim, run, commit."""

from typing import Any, TypeVar

from motive_django.chart import registry
from motive_django.chart.errors import EffectFailed, Refused
from motive_django.chart.rehearsal import Rehearsal
from motive_django.chart.run import reserved
from motive_django.chart.snapshot import Snapshot
from motive_django.chart.states import Chart
from motive_django.chart.values import Context, Event
from motive_django.services import access, arming, claims, ledger, requests, visits
from motive_django.services.commit import payload_of, require_subject, size_limit
from motive_django.services.enqueuing import post
from motive_django.services.requests import Fields, Request, RequestId
from motive_django.services.turns import locked
from motive_django.services.visits import Visit
from motive_django.stores import claim_store

C = TypeVar("C", bound=Context)


def send(
    chart: type[Chart[C]],
    id: access.Id,
    event: Event,
    *,
    actor: Any,
    context: Fields = None,
    token: str | None = None,
    request_id: RequestId = None,
) -> Snapshot[C]:
    """Run the transition's effect once, and commit its step. An earlier send left half done goes first."""
    ledger.require_no_transaction("send")
    machine, actor = registry.use(chart), access.who(actor)
    key = access.key_of(machine, id, actor)
    request = requests.of_event(machine, event, actor, context).identified(request_id)
    while True:
        with locked(machine, key, actor) as visit:
            if requests.is_retry(visit, request):
                return visit.snapshot._replace(replayed=True)
            if visit.snapshot.hold in ("parked", "quarantined"):
                raise Refused(visit.snapshot.hold)
            earlier = claim_store().unspent(visit.head.number)
            if earlier and request.id and earlier.request_id == request.id and earlier.digest != request.digest:
                raise Refused("request-id-reused")
            try:
                job = claims.adopt(visit, earlier) if earlier else _stake(visit, request, token)
            except Refused:
                if not earlier and _repeats(visit, request):
                    return visit.snapshot._replace(replayed=True)
                raise
        if job is None:
            raise Refused("parked")
        outcome, claim = claims.carry_out(machine, job), job.attempt.claim
        if claim.digest != request.fingerprint():
            continue  # that was an earlier send's claim
        if not isinstance(outcome, EffectFailed):
            if request.id and request.id != claim.request_id:
                _remember(visit, request)
            return outcome
        if job.attempt.move == "run":
            raise Refused("effect-failed", outcome.reason)


def _stake(visit: Visit, request: Request, token: str | None) -> claims.Job:
    """Check everything that can refuse the step, then claim its effect."""
    visit.require_writable()
    visit.require_token(token)
    require_subject(visit)
    run = Rehearsal(visit.machine, visit.snapshot, request.actor, visit.head.now, visit)
    limit = size_limit(visit, run, request)
    requests.apply_fields(run, request)
    plan = run.select(request.event)
    if plan.effect is None:
        raise Refused("no-effect")
    if run.deferred:
        raise Refused("draft-committed") if run.edited_sealed else reserved(run.deferred)
    text = None if run.context is visit.snapshot.context else run.encode(limit)
    prepared = run.context
    with run.until_the_receipt_is_read():
        run.take(plan)
        for intent in run.intents:
            payload_of(intent, limit)
        if run.context is not prepared:
            run.encode(limit)
        arming.plan(run, visit.head.now)
    return claims.stake(visit, request, plan, prepared, text)


def _repeats(visit: Visit, request: Request) -> bool:
    """With no request id, a send is a repeat when its claim is spent and its transition is not enabled."""
    spent = [] if request.id else list(claim_store().spent(visit.head.number, request.fingerprint()))
    if not spent:
        return False
    try:
        return visit.run(request.actor).select(request.event).effect is None
    except Refused as refusal:
        # Once the chart has moved on and come back, a guard's refusal is about a new attempt.
        latest = claims.is_step(visit, visit.head.position, max(spent, key=lambda claim: claim.created_at))
        return latest or refusal.code == "no-transition"


def _remember(sent: Visit, request: Request) -> None:
    """This send finished its twin that had another id. A retry under this id must not charge anew."""
    with visits.atomic():
        visit = visits.lock(sent.machine, {"number": sent.head.number})
        if not requests.is_retry(visit, request):
            post(visit, request, None)
