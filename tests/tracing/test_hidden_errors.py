"""On a chart with hidden fields, the text of an exception is kept only sealed."""

import logging
from traceback import format_exception

import pytest
from pydantic import field_validator, model_validator
from rest_framework.test import APIRequestFactory, force_authenticate

import motive_django as motive
from motive_django import SYSTEM, EffectFailed, Refused, on, services
from motive_django.api import ChartViewSet
from motive_django.chart.errors import WHOLE
from motive_django.models import Failure, Instance
from motive_django.stores import snapshot_store
from motive_django.testing import drain, seed
from tests.services.families.kit import Go, run_as, state, use_up_attempts

pytestmark = pytest.mark.django_db
SECRET = "-".join(["card", "4242"])  # so that no line of a traceback has it


class Card(motive.Context):
    card: str = SECRET
    shown: str = ""

    @field_validator("card", "shown")
    @classmethod
    def is_short(cls, value):
        if len(value) > 10:
            raise ValueError(f"{value} is too long.")
        return value


class Note(motive.Intent): ...


def leak(*arguments):
    try:
        raise KeyError(SECRET)
    except KeyError as error:
        raise ValueError(f"Cannot read {SECRET}.") from error


def decline(call):
    try:
        leak()
    except ValueError:
        raise EffectFailed("Declined.")  # noqa: B904  (as a project may write it)


def refuse(step):
    try:
        leak()
    except ValueError as error:
        raise Refused("delivery-failed") from error


def deploy(*transitions, hidden=("card",), **members):
    class Base(motive.Chart[Card]): ...

    return run_as(type("Wallet", (Base,), {"name": "wallet", "hidden": hidden, "Open": state(*transitions, **members)}))


@pytest.fixture(autouse=True)
def encrypted(settings, caplog):
    settings.MOTIVE = {"SNAPSHOT_STORE": "testproject.encrypted.EncryptedStore"}
    caplog.set_level(logging.INFO, "motive_django")


def in_the_clear(caplog):
    return caplog.text + str(list(Failure.objects.values()))


CALLS = {
    "an action": (lambda: on(Go).assign(leak), services.advance),
    "a guard": (lambda: on(Go).when(leak), services.advance),
    "a refusal's cause": (lambda: on(Go).when(refuse), services.advance),
    "a bad value": (lambda: on(Go).assign(lambda step: {"shown": step.context.card * 2}), services.advance),
    "in_transaction": (lambda: on(Go).in_transaction(leak), services.advance),
    "an effect": (lambda: on(Go).effect(leak), services.send),
    "a declined effect": (lambda: on(Go).effect(decline), services.send),
    "a receipt that is no JSON": (lambda: on(Go).effect(lambda call: {call.context.card: object()}), services.send),
    "a paid step": (lambda: on(Go).effect(lambda call: 1).assign(lambda step: leak(step.receipt)), services.send),
}


@pytest.mark.parametrize(("transition", "service"), CALLS.values(), ids=CALLS)
def test_neither_a_refusal_nor_the_log_of_a_request_quotes_it(transition, service, alice, caplog):
    chart = deploy(transition())
    services.start(chart, 1, actor=alice)
    with pytest.raises(Refused) as caught:
        service(chart, 1, Go(), actor=alice)
    token = services.start(chart, 2, actor=alice).token
    request = APIRequestFactory().post("/", {"event": "Go", "token": token}, format="json")
    force_authenticate(request, alice)
    response = ChartViewSet.for_chart(chart).as_view({"post": service.__name__})(request, id="2")
    assert response.data["code"] == caught.value.code and "Traceback" in caplog.text
    assert SECRET not in "".join(format_exception(caught.value)) + in_the_clear(caplog)


def test_nor_does_the_refusal_of_an_unreadable_context(alice):
    seed(chart := deploy(), 1, actor=alice, context={"card": SECRET * 2})
    with pytest.raises(Refused) as caught:
        services.load(chart, 1, actor=alice)
    assert SECRET not in "".join(format_exception(caught.value))


WORK = {
    "a message": lambda: deploy(on(Go).assign(leak)),
    "a handler": lambda: motive.handler(Note, attempts=2)(leak) and deploy(on(Go).emit(lambda step: Note())),
    "an activity": lambda: deploy(on(Go), activities=[motive.activity(leak, attempts=2)]),
}


@pytest.mark.parametrize("make", WORK.values(), ids=WORK)
def test_a_workers_failure_has_class_and_frames_and_its_text_sealed(make, alice, caplog):
    services.start(chart := make(), 1, actor=alice)
    services.enqueue(chart, 1, Go(), actor=alice), use_up_attempts()
    assert SECRET not in in_the_clear(caplog) and "in leak" in caplog.text and "KeyError" in caplog.text
    record = Failure.objects.latest("number")
    assert record.detail == "ValueError" and "in leak" in record.trace
    assert f"ValueError: Cannot read {SECRET}." in snapshot_store().unseal(record.content)


def test_a_chart_with_no_hidden_field_shows_the_text(alice, caplog):
    services.start(chart := deploy(on(Go).assign(leak), hidden=()), 1, actor=alice)
    services.enqueue(chart, 1, Go(), actor=alice), drain()
    assert SECRET in caplog.text and SECRET in Failure.objects.get().detail


@pytest.mark.parametrize("is_dropped", [True, False])
def test_history_that_release_0_1_wrote_stays_private_once_the_hidden_field_is_dropped(alice, is_dropped):
    services.start(deploy(on(Go), hidden=["card"] * is_dropped), 1, actor=alice)
    Instance.objects.update(had_hidden=None, kept=None)

    class Shown(motive.Context):
        shown: str = ""

    class Wallet(motive.Chart[Shown if is_dropped else Card]):
        name, version = "wallet", 2
        upgrades = {1: lambda names, context: (names, {"shown": context["shown"]})}
        Open = state(on(Go))

    for _ in ("as it was stored", "after a step has stored the upgrade"):
        assert {entry.private for entry in services.history(Wallet, 1, actor=alice)} == {is_dropped}
        services.advance(Wallet, Instance.objects.get().ref, Go(), actor=SYSTEM)


class Nosy(motive.Context):
    card: str = SECRET
    whole: int = 0
    informed: int = 0
    alone: int = 0

    @model_validator(mode="after")
    def read_all(self):
        if self.whole:
            int(self.card)
        return self

    @field_validator("informed")
    @classmethod
    def read_others(cls, value, info):
        return value and int(info.data["card"])

    @field_validator("alone")
    @classmethod
    def read_own(cls, value):
        if value:
            raise ValueError("Leave it out.")
        return value


@pytest.mark.parametrize("hidden", [["card"], []])
@pytest.mark.parametrize("field", ["whole", "informed", "alone"])
def test_a_person_is_not_shown_the_message_of_a_validator_that_can_read_a_hidden_field(alice, field, hidden):
    class Base(motive.Chart[Nosy]): ...

    chart = run_as(type("Prying", (Base,), {"name": "nosy", "hidden": hidden, "Open": state(editable=[field])}))
    with pytest.raises(Refused) as caught:
        services.autosave(chart, 1, actor=alice, context={field: 1})
    assert caught.value.code == "invalid-context"
    assert list(caught.value.errors) == [WHOLE if field == "whole" else field]
    assert (SECRET in str(caught.value)) == (field != "alone" and not hidden)
    assert ("Leave it out." in str(caught.value)) == (field == "alone")
