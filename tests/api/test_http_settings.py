"""The API and the pages under a project's ordinary settings, headers and guards."""

import threading

import pytest
from django.db import connection
from django.urls import include, path
from drf_spectacular.generators import SchemaGenerator
from prometheus_client import CollectorRegistry, generate_latest
from rest_framework import authentication, versioning
from rest_framework.routers import SimpleRouter

import motive_django as motive
from motive_django import SYSTEM, Actor, Refused, on, services
from motive_django.api import ready
from motive_django.api.attachments import FilesViewSet
from motive_django.models import Instance
from motive_django.prometheus import MotiveCollector
from motive_django.views import ChartListView, ChartView
from tests.api.test_http import JSON, browser, problem
from tests.app.charts.http import SECRET, Booking, Remark
from tests.support.pages import Tab

pytestmark = pytest.mark.urls(__name__)


def refuse(code, detail):
    def guard(step):
        raise Refused(code, detail)

    return guard


class Buy(motive.Command): ...


class Subscribe(motive.Command): ...


class Shop(motive.Chart):
    name = "http-shop"

    class Open(motive.State):
        transitions = [
            on(Buy).when(refuse("out-of-stock", "Sold out.")),
            on(Subscribe).when(refuse("unauthenticated", None)),
        ]


Bookings = FilesViewSet.for_chart(Booking)
router = SimpleRouter()
router.register("bookings", Bookings, basename="booking")
router.register("shop", FilesViewSet.for_chart(Shop), basename="shop")
urlpatterns = [
    *router.urls,
    path("path/<version>/", include(router.urls)),
    path("space/", include((router.urls, "api"), namespace="v2")),
    path("pages/", ChartListView.as_view(chart=Shop)),
    path("pages/<id>/", ChartView.as_view(chart=Shop)),
    path("ready/", ready),
]
ONE = "/bookings/1/"
WRITES = [
    ("PATCH", "", {"base": {"note": ""}, "context": {"note": "x"}}),
    ("POST", "advance/", {"event": "Proceed"}),
    ("POST", "send/", {"event": "BuyTicket", "request_id": "k"}),
    ("DELETE", "", ""),
]


@pytest.fixture
def call(alice):
    return browser(alice)


def test_a_charts_own_code_reaches_the_api_the_commands_and_the_page(call, client, alice):
    services.start(Shop, 1, actor=alice)
    assert problem(call("POST", "/shop/1/advance/", {"event": "Buy"}), 422, "out-of-stock")["detail"] == "Sold out."
    buy = {"name": "Buy", "enabled": False, "code": "out-of-stock", "reason": "Sold out.", "effect": False}
    assert buy in call("GET", "/shop/1/").json()["commands"]
    client.force_login(alice)
    page = Tab(client, "/pages/1/").press("Buy")
    assert page.status == 422 and "Sold out." in page.html


def test_login_required_middleware_leaves_the_decision_to_each_view(db, client, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    probe = client.get("/ready/")
    assert (probe.status_code, probe.json()) in [(200, {"ready": True}), (503, {"ready": False})]
    paths = ("/shop/", "/pages/", "/pages/1/")
    assert [client.get(path).status_code for path in paths] == [401, 302, 302]
    assert client.options("/pages/").status_code == 302
    settings.MOTIVE = {"PRINCIPAL": "motive_django.visitors.principal"}
    client.post("/shop/", {"id": 1}, JSON)
    assert [client.get(path).status_code for path in paths] == [200, 200, 200]


@pytest.mark.parametrize(
    ("scheme", "prefix", "query", "headers"),
    [
        (versioning.AcceptHeaderVersioning, "", "", {"Accept": "application/json; version=v2"}),
        (versioning.AcceptHeaderVersioning, "", "", {"Accept": "text/html, application/vnd.shop+json;version=v2"}),
        (versioning.URLPathVersioning, "/path/v2", "", {}),
        (versioning.NamespaceVersioning, "/space", "", {}),
        (versioning.HostNameVersioning, "", "", {"Host": "v2.example.org"}),
        (versioning.QueryParameterVersioning, "", "?version=v2", {}),
    ],
)
def test_each_versioning_class_finds_the_version(call, settings, monkeypatch, scheme, prefix, query, headers):
    settings.ALLOWED_HOSTS = ["*"]
    monkeypatch.setattr(Bookings, "versioning_class", type("Versions", (scheme,), {"allowed_versions": ["v2"]}))
    for method, route, body in [
        ("POST", "", {"id": 1}), ("GET", "", ""), ("GET", "1/", ""), ("PATCH", "1/", {}),
        ("POST", "1/advance/", {"event": "Proceed"}), ("GET", "1/history/", ""),
    ]:  # fmt: skip
        answer = call(method, f"{prefix}/bookings/{route}{query}", body, **headers)
        assert answer.status_code < 300 and answer["Content-Type"] == JSON, answer.content
        assert answer.renderer_context["request"].version == "v2"


def test_a_version_that_is_not_allowed_is_refused_and_the_schema_names_the_right_one(call, monkeypatch):
    scheme = type("Versions", (versioning.AcceptHeaderVersioning,), {"allowed_versions": ["v2"]})
    monkeypatch.setattr(Bookings, "versioning_class", scheme)
    problem(call("GET", "/bookings/", Accept="application/json; version=v1"), 406, "not-acceptable")
    schema = SchemaGenerator(patterns=router.urls, api_version="v2").get_schema(public=True)
    responses = schema["paths"]["/bookings/"]["get"]["responses"]
    assert list(responses["200"]["content"]) == ["application/json; version=v2"]
    assert "406" in responses and "a chart's own code" in responses["422"]["description"]


@pytest.mark.parametrize(
    ("classes", "scheme"),
    [
        ([], "Session"),
        ([authentication.SessionAuthentication, authentication.BasicAuthentication], "Session"),
        ([authentication.BasicAuthentication], "Basic"),
    ],
)
def test_a_401_names_a_scheme(db, client, monkeypatch, classes, scheme):
    monkeypatch.setattr(Bookings, "authentication_classes", classes)
    for headers in ({}, {"Authorization": "Basic bm86Ym9keQ=="}):
        answer = client.get(ONE, headers=headers)
        problem(answer, 401, "unauthenticated")
        assert answer["WWW-Authenticate"].split()[0] == scheme


def test_a_guard_that_asks_for_a_login_gets_a_challenge_or_the_login_page(db, client, settings):
    settings.MOTIVE = {"PRINCIPAL": lambda request: Actor("visitor")}
    services.start(Shop, 1, actor=Actor("visitor"))
    assert client.post("/shop/1/advance/", {"event": "Subscribe"}, JSON)["WWW-Authenticate"]
    posted = client.post("/pages/1/", Tab(client, "/pages/1/").values | {"command": "Subscribe"})
    assert posted.status_code == 302 and "login" in posted.url


def test_if_match_star_creates_nothing(call, alice, bob):
    services.start(Booking, 1, actor=bob)
    problem(call("PATCH", ONE, {"context": {"note": "x"}}, If_Match="*"), 412, "conflict")
    for method, route, body in [*WRITES[1:], ("GET", "", "")]:
        problem(call(method, ONE + route, body, If_Match="*"), 404, "not-found")
    assert Instance.objects.count() == 1
    services.start(Booking, 1, actor=alice)
    assert call("PATCH", ONE, WRITES[0][2], If_Match="*").json()["context"]["note"] == "x"


def test_if_none_match_star_changes_nothing_that_exists(call):
    problem(call("PATCH", ONE, WRITES[0][2], If_None_Match="*"), 404, "not-found")
    token = call("PATCH", ONE, {"context": {"seats": 2}}, If_None_Match="*").json()["token"]
    for method, route, body in [*WRITES, ("POST", "files/scans/", ""), ("DELETE", "files/scans/key/", "")]:
        problem(call(method, ONE + route, body, If_None_Match="*"), 412, "conflict")
        problem(call(method, ONE + route, body, If_None_Match=f'"{token}"'), 400, "malformed")
    problem(call("POST", "/bookings/", {"id": 1}, If_None_Match="*"), 412, "conflict")
    assert [call("GET", ONE + route, If_None_Match="*").status_code for route in ("", "history/")] == [304, 304]
    assert Instance.objects.get().token == token


@pytest.mark.parametrize("hides", [True, False])
def test_where_a_field_is_hidden_only_its_sender_sees_a_commands_data(alice, bob, rf, hides):
    class Notes(motive.Context):
        private: str = ""

    class Review(motive.Chart[Notes]):
        name = "http-review"
        shared = True
        hidden = ["private"] if hides else []

        class Open(motive.State):
            assignees = staticmethod(lambda step: [bob])
            transitions = [on(Remark).allow(lambda step: True).assign(lambda step: {"private": step.event.text})]

    def data_for(user, chart=Review, id="1"):
        request = rf.get("/")
        request.user = user
        return FilesViewSet.for_chart(chart).as_view({"get": "history"})(request, id=id).data["results"][-1]["data"]

    services.start(Review, 1, actor=SYSTEM, owner=alice)
    services.advance(Review, 1, Remark(text=SECRET), actor=bob)
    assert data_for(bob)["text"] == SECRET
    assert data_for(alice) == (None if hides else data_for(bob))

    class Review(motive.Chart):
        name = "http-review"
        shared = True
        version = 2
        upgrades = {1: lambda state, context: (state, {})}

        class Open(motive.State):
            assignees = staticmethod(lambda step: [bob])
            transitions = [on(Remark).allow(lambda step: True)]

    assert data_for(bob, Review)["text"] == SECRET
    assert data_for(alice, Review) == (None if hides else data_for(bob, Review))
    services.start(Review, 2, actor=SYSTEM, owner=alice)
    services.advance(Review, 2, Remark(text="Nothing is hidden now."), actor=bob)
    assert data_for(alice, Review, "2")["text"] == "Nothing is hidden now."


def test_a_scrape_on_its_own_thread_leaves_no_connection_open(transactional_db, monkeypatch):
    if not connection.settings_dict["OPTIONS"].get("pool"):  # a pool allows no persistent connections
        monkeypatch.setitem(connection.settings_dict, "CONN_MAX_AGE", None)
    registry, seen = CollectorRegistry(), []
    registry.register(MotiveCollector())

    def scrape():
        seen.extend([b"motive_up 1.0" in generate_latest(registry), connection.connection])
        connection.close()

    thread = threading.Thread(target=scrape)
    thread.start(), thread.join()
    assert seen == [True, None]
