"""Drafts that are filled in and paid for. The charts differ only in what their effect promises."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import motive_django as motive
from motive_django import after, on
from testproject.checkout.charts import Pay, charge, find_charge

DAY = timedelta(hours=24)
SECRET = "hunter2"


class Next(motive.Command): ...


class Back(motive.Command): ...


class Skip(motive.Command): ...


class Tell(motive.Command): ...


class StartOver(motive.Command): ...


class Hop(motive.Command):
    steps: int


class Nudged(motive.Event): ...


class DraftTold(motive.Intent): ...


@motive.handler(DraftTold)
def hear(intent, delivery): ...


class Paper(motive.Context):
    items: list[str] = []
    answers: dict[str, Any] = {}
    price: Decimal = Decimal(0)
    ratio: float = 0
    big: int = 0
    at: datetime | None = None
    tags: set[Decimal] = set()
    note: str = ""
    total: Decimal = Decimal(0)
    nudges: int = 0
    receipt: Any = None
    secret: str = SECRET


class Bank:
    """A receiver in this process. Each call takes the next outcome: a receipt, an exception or a function."""

    def __init__(self):
        self.outcomes, self.calls = [], []

    def __call__(self, call):
        self.calls.append(call)
        outcome = self.outcomes.pop(0) if self.outcomes else f"receipt-{call.key}"
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome(call) if callable(outcome) else outcome


bank, ledger = Bank(), Bank()


def clean_note(step):
    if step.context.note == "wrong":
        raise motive.Invalid({"note": "Say something else."})
    return {"note": step.context.note.strip()}


def paying(chart_name, effect):
    class Order(motive.Chart[Paper]):
        name = chart_name
        hidden = ["secret"]
        transitions = [on(Nudged).assign(lambda step: {"nudges": step.context.nudges + 1})]

        class Cart(motive.State):
            editable = ["items", "answers", "price", "ratio", "big", "at", "tags"]
            invariants = [lambda context: "That is too many." if len(context.items) > 5 else None]
            transitions = [
                on(Next, "Review")
                .when(lambda step: step.context.items, because="The cart is empty.")
                .assign(lambda step: {"total": len(step.context.items), "secret": f"{SECRET}-{step.id}"}),
                on(Tell, "Told").emit(lambda step: DraftTold()),
                on(Hop, "Far"),
                on(Skip, "Fork"),
                on(Back, "Fork"),
            ]

        class Review(motive.State):
            editable = ["note"]
            transitions = [
                on(Pay, "Paid")
                .when(lambda step: step.context.note != "barred", because="It is barred.")
                .validate(clean_note)
                .effect(effect)
                .assign(lambda step: {"receipt": step.receipt}),
                on(Back, "Cart"),
                after(30 * DAY).assign(lambda step: {"nudges": 100}),
            ]

        class Paid(motive.State):
            editable = ["note"]
            transitions = [on(StartOver, "Cart").assign(lambda step: {"receipt": None}), on(Back, "Review")]

        class Told(motive.State): ...

        class Far(motive.State): ...

        class Fork(motive.State): ...

    return Order


Blind = paying("drafts-blind", motive.effect(bank))
Keyed = paying("drafts-keyed", motive.effect(idempotent_for=DAY)(bank))
Reconciled = paying("drafts-reconciled", motive.effect(reconcile=ledger)(bank))

GatewayBlind = paying("drafts-gateway-blind", motive.effect(charge.fn))
GatewayKeyed = paying("drafts-gateway-keyed", charge)
GatewayReconciled = paying("drafts-gateway-reconciled", motive.effect(reconcile=find_charge)(charge.fn))


class Survey(motive.Chart[Paper]):
    name = "drafts-survey"

    class Open(motive.State):
        editable = ["note"]
        transitions = [on(Next, "Submitted"), on(Skip, "Dropped")]

    class Submitted(motive.State):
        committed = True
        editable = ["note"]
        transitions = [on(Next, "Archived")]

    class Archived(motive.State): ...

    class Dropped(motive.Final): ...


ALL = [Blind, Keyed, Reconciled, GatewayBlind, GatewayKeyed, GatewayReconciled, Survey]
