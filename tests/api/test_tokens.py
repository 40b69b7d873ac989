"""A client that does not say what it saw can neither overwrite a colleague nor pay twice."""

import pytest
from django import forms
from rest_framework.routers import SimpleRouter

import motive_django as motive
from motive_django import SYSTEM, on, services
from motive_django.api import ChartViewSet
from motive_django.forms import Next, Page, Wizard
from tests.api.test_http import browser, problem
from tests.api.test_openapi import generate

pytestmark = pytest.mark.urls(__name__)
charges = []


@motive.effect
def charge(call):
    charges.append(call.key)
    return call.key


class Note(motive.Command): ...


class TopUp(motive.Command): ...


class Enrol(motive.Command): ...


class Answers(motive.Context):
    answers: dict = {}


class Wallet(motive.Chart[Answers]):
    name = "tokens-wallet"

    class Open(motive.State):
        editable = ["answers"]
        transitions = [on(Note), on(TopUp).effect(charge)]


class NameForm(forms.Form):
    name = forms.CharField()


class Course(motive.Chart[Answers]):
    name = "tokens-course"

    class Drafting(Wizard):
        pages = {"Name": Page(NameForm, "answers")}
        submit = [on(Enrol, "Enrolled").effect(charge)]

    class Enrolled(motive.Final): ...


router = SimpleRouter()
router.register("wallets", ChartViewSet.for_chart(Wallet), basename="wallet")
router.register("courses", ChartViewSet.for_chart(Course), basename="course")
urlpatterns = router.urls
SEND = "/wallets/1/send/"


@pytest.fixture
def call(alice):
    charges.clear()
    return browser(alice)


@pytest.fixture
def wallet(alice):
    return services.start(Wallet, 1, actor=alice, context={"answers": {"theirs": 1}})


@pytest.mark.parametrize(("route", "event"), [("advance", "Note"), ("send", "TopUp")])
def test_a_context_needs_a_token_unless_it_is_a_retry(call, wallet, route, event):
    url, body = f"/wallets/1/{route}/", {"event": event, "context": {"answers": {"mine": 1}}, "request_id": "k"}
    refusal = problem(call("POST", url, body, If_Match="*"), 409, "conflict")
    assert "needs a token" in refusal["detail"]
    assert (refusal["snapshot"]["context"], charges) == ({"answers": {"theirs": 1}}, [])

    assert call("POST", url, body, If_Match=f'"{wallet.token}"').json()["context"] == body["context"]
    assert call("POST", url, body).json()["replayed"]


def test_trusted_code_gives_a_context_without_a_token(client, settings, db):
    settings.MOTIVE = {"PRINCIPAL": lambda request: SYSTEM}
    services.start(Wallet, 1, actor=SYSTEM)
    body = {"event": "Note", "context": {"answers": {"set": 1}}}
    assert client.post("/wallets/1/advance/", body, "application/json").json()["context"] == body["context"]


def test_a_repeated_send_charges_once_in_a_state_that_stays_payable(call, wallet):
    refusal = problem(call("POST", SEND, {"event": "TopUp"}), 409, "conflict")
    assert "a token or a request id" in refusal["detail"] and not charges

    with_token = {"event": "TopUp", "token": wallet.token}
    assert [call("POST", SEND, with_token).status_code for _ in range(2)] == [200, 409]
    assert len(charges) == 1

    answers = [call("POST", SEND, {"event": "TopUp"}, Idempotency_Key="k").json() for _ in range(2)]
    assert ([answer["replayed"] for answer in answers], len(charges)) == ([False, True], 2)


@pytest.mark.parametrize("request_id", ["k", None])
def test_a_paying_submit_needs_a_token_unless_it_is_a_retry(call, alice, request_id):
    services.start(Course, 1, actor=alice, context={"answers": {"name": "Ann"}})
    summary = services.advance(Course, 1, Next(), actor=alice)
    url, body = "/courses/1/send/", {"event": "Enrol", "request_id": request_id}
    assert "needs the token" in problem(call("POST", url, body), 409, "conflict")["detail"]
    assert not charges

    assert call("POST", url, body | {"token": summary.token}).json()["state"] == ["Enrolled"]
    assert call("POST", url, body).json()["replayed"] and len(charges) == 1


@pytest.mark.once
def test_the_schema_says_which_commands_always_need_a_token():
    def command(path):
        body = generate("3.0.3", urlpatterns)["paths"][path]["post"]["requestBody"]
        return body["content"]["application/json"]["schema"]["oneOf"][0]

    assert "needs a token" in command("/courses/{id}/send/")["description"]
    assert "description" not in command("/wallets/{id}/send/")
