"""A chart with every kind of field that the HTTP interface has to carry, or to keep back."""

from datetime import date
from decimal import Decimal
from enum import StrEnum
from typing import Any, Literal

from django.db import connection
from pydantic import BaseModel, Field, computed_field

import motive_django as motive
from motive_django import on

SECRET = "never-leaves-the-server"


class Berth(StrEnum):
    LOWER = "lower"
    UPPER = "upper"


class Traveller(BaseModel):
    name: str = Field(max_length=20)
    born: date | None = None


class RiskReport(BaseModel):
    verdict: str = SECRET


class Journey(motive.Context):
    note: str = ""
    seats: int = Field(1, gt=0, le=9)
    miles: int = 0
    fare: Decimal = Decimal(0)
    berth: Berth | None = None
    lead: Traveller | None = None
    route: tuple[str, int] | None = None
    answers: dict[str, Any] = {}
    ticket: str | None = None
    risk: RiskReport = RiskReport()

    @computed_field
    def appraisal(self) -> str:
        return self.risk.verdict


class Remark(motive.Command):
    text: str
    tone: Literal["kind", "cross"] = "kind"


class Proceed(motive.Command): ...


class BuyTicket(motive.Command):
    card: str = "ok"


class RiskAssessed(motive.Event):
    verdict: str


@motive.effect
def buy_ticket(call):
    assert not connection.in_atomic_block
    if call.event.card == "declined":
        raise motive.EffectFailed("The card was declined.")
    if call.event.card == "unplug the gateway":
        raise ConnectionError(SECRET)
    return "ticket-1"


def is_welcome(step):
    if step.event.text == "trip the guard":
        raise LookupError(SECRET)
    return bool(step.event.text)


class Booking(motive.Chart[Journey]):
    name = "http-booking"
    hidden = ["risk"]
    transitions = [
        on(Remark).when(is_welcome, because="Say something."),
        on(RiskAssessed).assign(lambda step: {"risk": RiskReport(verdict=step.event.verdict)}),
    ]

    class Planning(motive.State):
        editable = ["note", "seats", "miles", "fare", "berth", "lead", "route", "answers"]
        transitions = [on(Proceed, "Paying")]

    class Paying(motive.State):
        transitions = [on(BuyTicket, "Booked").effect(buy_ticket).assign(lambda step: {"ticket": step.receipt})]

    class Booked(motive.State):
        committed = True
