"""Firing an event now."""

from typing import Any, TypeVar

from motive_django.chart import registry
from motive_django.chart.errors import Refused
from motive_django.chart.snapshot import Snapshot
from motive_django.chart.states import Chart
from motive_django.chart.values import Context, Event
from motive_django.services import access, requests
from motive_django.services.commit import commit
from motive_django.services.requests import Fields, RequestId
from motive_django.services.turns import locked

C = TypeVar("C", bound=Context)


def advance(
    chart: type[Chart[C]],
    id: access.Id,
    event: Event,
    *,
    actor: Any,
    context: Fields = None,
    token: str | None = None,
    request_id: RequestId = None,
) -> Snapshot[C]:
    """Fold an event into the instance, and commit the head, a diary row and the intents together."""
    machine, actor = registry.use(chart), access.who(actor)
    key = access.key_of(machine, id, actor)
    request = requests.of_event(machine, event, actor, context).identified(request_id)
    try:
        with locked(machine, key, actor) as visit:
            visit.require_writable()
            visit.require_token(token)
            run = visit.run(actor)
            requests.apply_fields(run, request)
            run.fire(request.event)
            return commit(visit, run, request)
    except Refused as refusal:
        return requests.replay(machine, key, request, refusal)
