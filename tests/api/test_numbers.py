"""A JSON number reaches a Decimal with all its digits."""

import json
from datetime import date
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel, Field
from rest_framework.routers import SimpleRouter

import motive_django as motive
from motive_django import on, services
from motive_django.api import ChartViewSet
from tests.api.test_http import browser, problem

pytestmark = pytest.mark.urls(__name__)
LONG = "1.000000000000000001"


class Holding(BaseModel):
    coin: str
    amount: Decimal


class Balances(motive.Context):
    amount: Decimal = Decimal(1)
    holding: Holding = Holding(coin="tin", amount=1)
    count: int = 0
    ratio: float = 0
    extras: dict[str, Any] = {}


class Deposit(motive.Command):
    amounts: list[Decimal]
    day: date = Field(date(2030, 1, 1), strict=True)
    count: int = Field(0, strict=True)


class Account(motive.Chart[Balances]):
    name = "numbers-account"

    class Open(motive.State):
        editable = list(Balances.model_fields)
        transitions = [on(Deposit).assign(lambda step: {"amount": step.event.amounts[0]})]


router = SimpleRouter()
router.register("accounts", ChartViewSet.for_chart(Account), basename="account")
urlpatterns = router.urls


@pytest.fixture
def call(alice):
    """Each "#" in a body is sent as the bare number."""
    services.start(Account, 1, actor=alice)
    call = browser(alice)

    def with_number(number, method, path, body):
        return call(method, f"/accounts/1/{path}", json.dumps(body).replace('"#"', number))

    return with_number


@pytest.mark.parametrize("number", [LONG, "12345678901234567.89", "9007199254740993.0", "1.5e-400", "0.1"])
def test_a_decimal_keeps_every_digit_in_a_save_and_in_a_merge(call, number):
    context, base = {"amount": "#", "holding": {"amount": "#"}}, {"amount": 1.0, "holding": {"amount": 1.0}}
    saved = call(number, "PATCH", "", {"context": context, "base": base}).json()["context"]
    assert Decimal(saved["amount"]) == Decimal(saved["holding"]["amount"]) == Decimal(number)


def test_a_command_keeps_every_digit_and_its_strict_fields_stay_as_they_are(call):
    def deposit(**data):
        return call(LONG, "POST", "advance/", {"event": "Deposit", "data": {"amounts": ["#"], **data}})

    assert deposit(day="2030-01-02").json()["context"]["amount"] == LONG
    assert list(problem(deposit(count="1"), 400, "invalid-event")["errors"]) == ["count"]


def test_a_whole_number_with_a_point_is_not_rounded(call):
    saved = call("9007199254740993.0", "PATCH", "", {"context": {"count": "#"}, "base": {"count": 0}})
    assert saved.json()["context"]["count"] == "9007199254740993"


def test_a_float_and_an_untyped_value_still_take_a_long_number(call):
    body = {"context": {"ratio": "#", "extras": {"a": "#"}}, "base": {"ratio": 0, "extras": {}}}
    saved = call("0.10000000000000001", "PATCH", "", body).json()["context"]
    assert (saved["ratio"], saved["extras"]) == (0.1, {"a": 0.1})


def test_an_exponent_that_no_decimal_can_hold_is_malformed(call):
    problem(call("1e-" + "9" * 30, "PATCH", "", {"context": {"amount": "#"}}), 400, "malformed")
