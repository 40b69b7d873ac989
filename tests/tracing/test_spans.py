import json
from datetime import timedelta

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

import motive_django as motive
from motive_django import SYSTEM, services
from motive_django.models import Message, OutboxIntent
from motive_django.testing import Crash, crash_at, drain, fast_forward, travel
from tests.app.charts.operating import Order, Packed, Review
from tests.support import operating as orders
from tests.support.servers import wait_until
from tests.tracing.charts import Buy, Purchase

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
PARENTS = {
    "effect charge": "request",
    "bank": "effect charge",
    "step purchase Buy": "request",
    "handler ThankBuyer": "step purchase Buy",
    "mail": "handler ThankBuyer",
    "handler RingBell": "step purchase Buy",
    "bell": "handler RingBell",
    "activity check_stock": "step purchase Buy",
    "stock": "activity check_stock",
    "step purchase Checked": "step purchase Buy",
    "effect tip": "step purchase Checked",
    "tip jar": "effect tip",
    "step purchase Declined": "step purchase Checked",
    "step purchase after:Cooling": "step purchase Declined",
    "step gift start": "step purchase after:Cooling",
    "step gift after:Wrapping": "step gift start",
    "step purchase Ready": "step gift after:Wrapping",
    "step purchase Wrapped": "step gift after:Wrapping",
    "step purchase AllWrapped": "step gift after:Wrapping",
}
REQUEST = f"""
    from django.contrib.auth.models import User
    from django.test import Client
    from opentelemetry.instrumentation.django import DjangoInstrumentor

    DjangoInstrumentor().instrument(request_hook=lambda span, request: span.set_attribute("is_request", True))
    client = Client(headers={{"traceparent": "00-{TRACE}-{CALLER}-01"}})
    client.force_login(User.objects.get(username="alice"))
    answer = client.post("/purchases/1/send/", {{"event": "Buy", "request_id": "click-1"}}, "application/json")
    assert answer.status_code == 200, answer.text
"""


@pytest.fixture
def spans(db, monkeypatch):
    """Gives the spans that have ended, as the SDK prints them. A global provider could not be taken back."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return lambda: [json.loads(span.to_json()) for span in exporter.get_finished_spans()]


def request(name="request", parent=None):
    return trace.get_tracer("web").start_as_current_span(name, parent)


def parents(spans):
    names = {s["context"]["span_id"]: "request" if "is_request" in s["attributes"] else s["name"] for s in spans}
    return sorted((span["name"], names[span["parent_id"]]) for span in spans if span["parent_id"] in names)


def named(spans, name):
    return [span for span in spans if span["name"] == name]


@pytest.mark.heavy
@pytest.mark.parametrize("worker", ["celery", "motive_worker"])
def test_one_trace_runs_from_a_request_through_all_the_work_that_it_causes(worker, processes, request, alice, tmp_path):
    def ended():
        lines = (tmp_path / "spans").read_text().split("\n")[:-1]
        found = [span for span in map(json.loads, lines) if span["context"]["trace_id"] == f"0x{TRACE}"]
        return found if PARENTS.keys() <= {span["name"] for span in found} else None

    processes.configure(redis=request.getfixturevalue("redis") if worker == "celery" else None)
    processes.env |= {"DJANGO_SETTINGS_MODULE": "tests.tracing.settings", "SPANS": str(tmp_path / "spans")}
    services.start(Purchase, 1, actor=alice)
    web = processes.script(REQUEST)
    processes.celery() if worker == "celery" else processes.motive_workers(1)
    web.wait()

    spans = wait_until(ended, 90)
    assert parents(spans) == sorted(PARENTS.items())
    assert [named(spans, name)[0]["attributes"]["request_id"] for name in ("mail", "bell")] == ["click-1"] * 2


def test_the_spans_say_what_happened_and_name_nobody(spans, alice):
    ref = services.start(Purchase, 1, actor=alice).ref
    with request():
        services.send(Purchase, 1, Buy(), actor=alice)
    with fast_forward(timedelta(minutes=1)):
        assert parents(spans()) == sorted(PARENTS.items())
    assert named(spans(), "step purchase Buy")[0]["attributes"] == {
        "motive.chart": "purchase",
        "motive.ref": ref,
        "motive.event": "Buy",
        "motive.position": 2,
        "motive.from_state": "Open",
        "motive.to_state": "Checking",
    }
    assert "alice" not in str(spans()) and "user:" not in str(spans())


def test_messages_that_are_applied_together_each_continue_their_own_trace(spans, alice):
    for id in range(3):
        ref = orders.paid(alice, id)
        with request(f"webhook {id}"):
            services.enqueue(Order, ref, Packed(), actor=SYSTEM)
    drain()
    found = [parent for name, parent in parents(spans()) if name == "step operated-order Packed"]
    assert found == ["webhook 0", "webhook 1", "webhook 2"]


def test_a_send_that_a_worker_finishes_stays_in_the_trace_of_its_request(spans, alice):
    services.start(Purchase, 1, actor=alice)
    with request(), pytest.raises(Crash), crash_at("after_receipt"):
        services.send(Purchase, 1, Buy(), actor=alice)
    with travel(timedelta(hours=1)):
        drain()
    assert ("step purchase Buy", "request") in parents(spans())


def test_the_step_of_a_recorded_receipt_has_one_span(spans, alice):
    services.ops.record_receipt(orders.unknown_charge(alice, 1), "ch_1", **orders.BY_SYSTEM)
    assert len(named(spans(), "step operated-order Pay")) == 1


def test_a_failed_attempt_is_an_error_but_a_repeated_request_is_not(spans, alice):
    orders.faulted(alice, 1, "The mail server is down.")
    [attempt] = named(spans(), "handler OrderReceipt")
    assert attempt["status"]["status_code"] == StatusCode.ERROR.name
    for _ in range(2):
        services.start(Order, 2, actor=alice, request_id="twice")
    repeat = spans()[-1]
    assert (repeat["attributes"]["motive.refused"], repeat["status"]["status_code"]) == ("conflict", "UNSET")


@pytest.mark.parametrize("secrets", [[], ["score"]])
def test_a_span_has_an_exceptions_text_only_if_its_chart_hides_nothing(spans, alice, secrets):
    class Score(motive.Context):
        score: int = 987654

    class Rated(motive.Intent, name=f"Rated{len(secrets)}"):
        score: int

    def fail(call):
        raise ValueError(f"The score is {call.context.score}.")

    @motive.handler(Rated)
    def publish(intent, delivery):
        raise ValueError(f"The score is {intent.score}.")

    class Rating(motive.Chart[Score]):
        name = f"rating-{len(secrets)}"
        hidden = secrets

        class Open(motive.State):
            entry = [motive.emit(lambda step: Rated(score=step.context.score))]
            activities = [motive.activity(fail)]
            transitions = [motive.on(Buy).effect(fail)]

    services.start(Rating, 1, actor=alice)
    drain()
    with pytest.raises(motive.Refused):
        services.send(Rating, 1, Buy(), actor=alice)
    failed = [span for span in spans() if span["events"]]
    assert sorted(span["name"].split()[0] for span in failed) == ["activity", "effect", "handler"]
    for span in failed:
        assert span["events"][0]["attributes"]["exception.type"] == "ValueError"
        assert ("The score is 987654." in json.dumps(span)) == (not secrets)


def test_a_callers_sampling_and_trace_state_are_passed_on_but_not_its_baggage(spans, alice):
    for id, flags in enumerate(("00", "01")):
        headers = {"traceparent": f"00-{TRACE}-{CALLER}-{flags}", "tracestate": "shop=a b"}
        token = context.attach(baggage.set_baggage("email", "alice", TraceContextTextMapPropagator().extract(headers)))
        orders.paid(alice, id)
        context.detach(token)
    assert "alice" not in str(list(OutboxIntent.objects.values_list("trace_context")))
    assert drain() == 2
    [handler] = named(spans(), "handler OrderReceipt")
    assert "a b" in handler["context"]["trace_state"]


def test_work_with_a_damaged_trace_still_runs(spans, alice):
    orders.paid(alice, 1)
    OutboxIntent.objects.update(trace_context="not a trace")
    assert drain() == 1
    assert named(spans(), "handler OrderReceipt")[0]["parent_id"] is None


def test_with_no_provider_nothing_is_stored_and_a_handler_still_gets_the_request_id(alice, monkeypatch):
    got = []
    monkeypatch.setattr("tests.tracing.charts.own_span", lambda name, **attributes: got.extend(attributes.values()))
    services.start(Order, 1, actor=alice, context={"items": ["lamp"]})
    services.advance(Order, 1, Review(), actor=alice)
    services.start(Purchase, 1, actor=alice)
    services.send(Purchase, 1, Buy(), actor=alice, request_id="click-2")
    assert {row.trace_context for model in (Message, OutboxIntent) for row in model.objects.all()} == {None}
    drain()
    assert got == ["click-2", "click-2"]


@pytest.mark.once
def test_steps_and_handlers_run_without_opentelemetry(processes, alice):
    processes.python(
        "-c",
        "import sys; sys.modules['opentelemetry'] = None\n"
        "import django; django.setup()\n"
        "from motive_django import SYSTEM, testing\n"
        "from tests.support.operating import paid\n"
        "paid(SYSTEM, 1); assert testing.drain() == 1 and 'motive_django.tracing' not in sys.modules",
    ).wait()
