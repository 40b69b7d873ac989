"""Leaving an event for a worker to apply."""

from datetime import datetime
from typing import Any

from motive_django.chart import registry
from motive_django.chart.actors import SYSTEM
from motive_django.chart.errors import Refused
from motive_django.chart.states import Chart
from motive_django.chart.values import Event
from motive_django.services import access, arming, requests, visits, wakeups
from motive_django.services.requests import Request, RequestId
from motive_django.services.visits import Visit
from motive_django.stores import claim_store, mail


def enqueue(
    chart: type[Chart[Any]],
    id: access.Id,
    event: Event,
    *,
    actor: Any,
    request_id: RequestId = None,
    at: datetime | None = None,
) -> bool:
    """Put an event in the instance's mailbox, due now or `at`. False means that this was a retry."""
    machine, actor = registry.use(chart), access.who(actor)
    key = access.key_of(machine, id, actor)
    request = requests.of_event(machine, event, actor).identified(request_id)
    try:
        due = None if at is None else arming.in_utc(at)
    except ValueError as error:
        raise Refused("malformed", errors={"at": str(error)}) from error
    with visits.atomic():
        visit = visits.lock(machine, key, actor)
        head = visit.head
        if head.version > machine.version:
            raise Refused("version-mismatch")
        if requests.is_retry(visit, request) or _is_being_sent(visit, request):
            return False
        edges = [edge for edge in machine.edges if edge.trigger is type(event) and not edge.effect]
        if not edges and any(edge.trigger is type(event) for edge in machine.edges):
            raise Refused("effect-bound")
        if actor is not SYSTEM and actor.key != head.owner and not any(edge.rules for edge in edges):
            raise Refused("forbidden")
        post(visit, request, due or head.now)
    return True


def _is_being_sent(visit: Visit, request: Request) -> bool:
    """A message under the id of an open claim would keep that claim's step from ever committing."""
    claim = claim_store().unspent(visit.head.number) if request.id and visit.head.claim_due else None
    return claim is not None and claim.request_id == request.id


def post(visit: Visit, request: Request, due: datetime | None, state: str | None = None) -> None:
    """Write a message. With a `state` it is an activity's outcome; with no `due` it only takes its id."""
    head, kind = visit.head, "event" if state is None else "outcome"
    letter = mail.Letter(
        kind, visit.machine.version, request.name, request.payload if due else "", state, request.actor.key,
        request.id, request.digest, head.now, due,
    )  # fmt: skip
    mail.post(head.number, [letter])
    if request.id and not head.mailed:
        visit.mark(mailed=True)
    # Even if its times stay, the head is written: a REPEATABLE READ step that cannot see this message must fail.
    if due:
        mail.reschedule(head.number)
    if due and due <= head.now:
        wakeups.after_commit({None})
