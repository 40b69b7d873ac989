"""What the site's own code and its operators do. Each can be called in Python, or through a view."""

from datetime import datetime

from django.db import transaction

from motive_django import SYSTEM, Role, services
from motive_django.models import Instance
from tests.chaos.charts import CHARTS, command
from tests.chaos.project.models import Company, Tower
from tests.chaos.rules.teams import TAMPERED


@transaction.atomic
def enrol(actor, chart, id):
    Company.objects.get_or_create(id=id)
    return services.start(CHARTS[chart], id, actor=SYSTEM, owner=actor, tenant=Role("a"), request_id=id)


@transaction.atomic
def wind_up(actor, chart, id):
    Tower.objects.create(id=id)
    return services.start(CHARTS[chart], id, actor=SYSTEM, owner=actor)


def tamper(actor, chart, id):
    Company.objects.filter(id=id).update(status=TAMPERED)


def perform(actor, service, chart, id, body):
    """The answer of one of the above, of an operator's action, or of a service."""
    options = dict(body)
    if service in ("enrol", "wind_up", "tamper"):
        result = globals()[service](actor, chart, id)
    elif "reason" in options:
        options |= {"tenant": Role(options["tenant"])} if "tenant" in options else {}
        refs = Instance.objects.filter(chart=chart, id=id).values_list("ref", flat=True)
        getattr(services.ops, service)(refs.first() or "gone", actor=SYSTEM, **options)
        result = None
    else:
        event = [command(chart, options.pop("event"), options.pop("data"))] if "event" in options else []
        options |= {"at": datetime.fromisoformat(options["at"])} if "at" in options else {}
        result = getattr(services, service)(CHARTS[chart], id, *event, actor=actor, **options)
    return {name: getattr(result, name) for name in ("token", "position", "replayed") if hasattr(result, name)}
