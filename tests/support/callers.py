"""One person's calls on one draft, made in Python or over HTTP, so that a test can be run both ways."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from django.db import connection
from django.test import Client, override_settings
from pydantic_core import to_json
from rest_framework.routers import SimpleRouter

from motive_django import Refused, services
from motive_django.api import ChartViewSet
from motive_django.chart import registry
from motive_django.chart.errors import CODES
from motive_django.models import DiaryEntry, Instance, OutboxIntent
from tests.app.charts import drafts

router = SimpleRouter()
for routed in drafts.ALL:
    router.register(routed.name, ChartViewSet.for_chart(routed), basename=routed.name)
urlpatterns = router.urls


class InPython:
    def __init__(self, chart, actor, id="draft"):
        self.chart, self.actor, self.id = chart, actor, id

    def call(self, service, *event, **options):
        return getattr(services, service)(self.chart, self.id, *event, actor=self.actor, **options)

    def load(self):
        return self.call("load")

    def save(self, context=None, **options):
        return self.call("autosave", context=context, **options)

    def advance(self, event, **options):
        return self.call("advance", event, **options)

    def send(self, event=None, **options):
        return self.call("send", event or drafts.Pay(), **options)

    def discard(self, **options):
        return self.call("discard", **options)

    def edit(self, context=None, **options):
        """Save with the present token."""
        return self.save(context, token=self.load().token, **options)

    def review(self):
        """Create the draft, ready to be paid for."""
        return self.save({"items": ["tea"]}, state="Review")

    def events(self):
        return [entry.event for entry in services.history(self.chart, self.id, actor=self.actor)]

    def status(self):
        return services.status(self.chart, self.id, actor=self.actor)


class OverHttp(InPython):
    METHODS = {"load": "GET", "autosave": "PATCH", "discard": "DELETE"}

    def __init__(self, chart, actor, id="draft", prefix=None):
        super().__init__(chart, actor, id)
        self.url = f"{prefix or '/' + chart.name}/{id}/"
        self.client = Client()
        self.client.force_login(actor)

    def call(self, service, *event, **options):
        body = options | ({"event": event[0].stored_name, "data": event[0]} if event else {})
        needs_token = options.get("context") or (service == "send" and not options.get("request_id"))
        if event and needs_token and not options.get("token"):  # Only the API asks for it.
            heads = Instance.objects.filter(chart=self.chart.name, id=self.id)
            body["token"] = heads.values_list("token", flat=True).first()
        return self.request(service, to_json(body))

    def request(self, service, body=b""):
        method = self.METHODS.get(service, "POST")
        url = self.url + (f"{service}/" if method == "POST" else "")
        response = self.client.generic(method, url, body, "application/json")
        self.answer = json.loads(response.content or "null")
        assert drafts.SECRET not in response.text or not self.chart.hidden
        if response.status_code < 400:
            return self._snapshot(self.answer)
        problem = self.answer
        assert response.status_code == CODES[problem["code"]][0]
        raise Refused(problem["code"], problem["detail"], problem["errors"], self._snapshot(problem.get("snapshot")))

    def _snapshot(self, answer):
        if answer is None:
            return None
        context = registry.use(self.chart).context(**answer["context"])
        return SimpleNamespace(**answer | {"state": tuple(answer["state"]), "context": context})


@contextmanager
def served():
    """Route the drafts, with every request in a transaction unless its view opts out."""
    with override_settings(ROOT_URLCONF=__name__), pytest.MonkeyPatch.context() as patch:
        patch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
        yield


@pytest.fixture(params=[InPython, OverHttp])
def caller(request):
    for receiver in (drafts.bank, drafts.ledger):
        receiver.__init__()
    with served():
        yield request.param


@contextmanager
def nothing_written():
    def rows():
        heads = Instance.objects.order_by("number").values_list("token", "state", "context", "updated_at")
        return list(heads), DiaryEntry.objects.count(), OutboxIntent.objects.count()

    before = rows()
    yield
    assert rows() == before
