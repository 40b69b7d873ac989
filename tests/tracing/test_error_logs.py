"""What reaches an error tracker: the real Sentry client, with a transport that keeps its events in memory."""

import logging
from datetime import timedelta

import pytest
import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration
from sentry_sdk.transport import Transport

import motive_django as motive
from motive_django import on, services
from motive_django.models import Failure
from motive_django.services import ops
from motive_django.testing import drain, fast_forward
from tests.services.families.kit import Back, Go, deploy, queue, start, state, use_up_attempts
from tests.support import operating as orders
from tests.support.operating import BY_SYSTEM
from tests.support.refusals import refused


@pytest.fixture
def events(db):
    kept = []

    class InMemory(Transport):
        def capture_envelope(self, envelope):
            kept.extend(filter(None, [envelope.get_event()]))

    client = sentry_sdk.Client(
        transport=InMemory(),
        default_integrations=False,  # they would patch Django and Celery for the rest of the suite
        integrations=[LoggingIntegration(event_level=logging.ERROR)],
    )
    with client:
        sentry_sdk.get_global_scope().set_client(client)  # workers run each job in a new context
        yield kept
        sentry_sdk.get_global_scope().set_client(None)


def exception_of(event):
    return "{type}: {value}".format(**event["exception"]["values"][-1])


def test_twenty_failures_that_end_in_faulted_are_one_event_with_the_exception(events, alice):
    class Greet(motive.Intent): ...

    @motive.handler(Greet)
    def greet(intent, delivery):
        raise ConnectionError("The mail server is down.")

    class Greeting(motive.Chart):
        name = "100% greeting"

        class Open(motive.State):
            entry = [motive.emit(lambda step: Greet())]

    ref = services.start(Greeting, 1, actor=alice).ref
    with fast_forward(timedelta(days=10)):
        assert services.status(Greeting, 1, actor=alice) == "faulted"

    [event] = events
    assert Failure.objects.count() == 20
    assert (event["level"], exception_of(event)) == ("error", "ConnectionError: The mail server is down.")
    assert event["exception"]["values"][0]["stacktrace"]["frames"][-1]["function"] == "greet"
    assert event["extra"]["motive"]["ref"] == ref


@pytest.mark.parametrize(
    "trouble, exception",
    [(orders.poisoned, "HiddenError: RuntimeError"), (orders.unknown_charge, "EarlierError: Traceback")],
)
def test_a_parked_instance_is_one_event_with_what_was_raised(trouble, exception, events, alice):
    trouble(alice, 1)
    [event] = events
    assert event["extra"]["motive"]["kind"] == "parked"
    assert exception_of(event).startswith(exception) and "in fail_if_told" in exception_of(event)
    assert "The gateway timed out" not in str(event["exception"])  # its chart has a hidden field


def test_a_quarantine_is_an_event_whose_text_quotes_none_of_the_stored_data(events, alice):
    orders.quarantined(alice, 1)
    [event] = events
    assert "quarantined" in event["logentry"]["formatted"] and "card-4242" not in str(
        [event["logentry"], event["extra"]]
    )
    assert "exception" not in event


def test_each_kind_of_record_that_waits_is_an_event_of_its_own_group(events, alice):
    with refused("delivery-failed"):
        services.run_once("key", lambda: 1 / 0)
    with fast_forward(timedelta(hours=1)), refused("parked"):
        services.run_once("key", lambda: 1 / 0)
    ops.erase(orders.paid(alice, 1), **BY_SYSTEM)
    assert [event["extra"]["motive"]["kind"] for event in events] == ["parked", "abandoned"]
    assert "ZeroDivisionError" in exception_of(events[0])
    assert len({event["logentry"]["message"] for event in events}) == 2


def test_what_an_operator_does_on_purpose_is_no_event(events, alice):
    ref = orders.paid(alice, 1)
    ops.pause(ref, **BY_SYSTEM)
    drain()
    ops.resume(ref, **BY_SYSTEM)
    assert Failure.objects.exists() and events == []


def test_no_log_message_quotes_an_exception_a_refusal_or_a_reason(db, caplog):
    text = "ann@example.com\nERROR forged"

    def fail(argument=None):
        raise ValueError(text)

    transitions = on(Back).when(lambda step: False, text), on(Go).assign(fail)
    ref = start(deploy(Open=state(*transitions, activities=[motive.activity(fail, attempts=2)])))
    with caplog.at_level(logging.INFO, "motive_django"):
        queue(ref, Back()), queue(ref, Go()), use_up_attempts()
        ops.skip(ref, actor=motive.SYSTEM, reason=text)
        with refused("delivery-failed"):
            services.run_once("order 7\N{LINE SEPARATOR}ERROR", fail)
    kinds = {record.motive["kind"] for record in caplog.records}
    assert kinds >= {"dropped", "message-failed", "parked", "intent-failed", "intent-exhausted", "skip"}
    assert [line for line in caplog.messages if "ann@" in line or not line.isprintable()] == []
    assert Failure.objects.filter(kind="skip", detail__contains="ann@").exists()
