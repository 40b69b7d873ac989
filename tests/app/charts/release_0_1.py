"""The charts of tests/fixtures/release-0.1.jsonl. They stand for a project on that release: never change them."""

from datetime import timedelta
from decimal import Decimal

import motive_django as motive
from motive_django import after, on

outage = False  # True while the sample is being made
calls: list[tuple[str, str, str]] = []  # what reached the outside world, for which instance, under which key


def reach(what, id, key):
    if outage and id in ("recovering", "faulted") and what == {"recovering": "notice", "faulted": "ledger"}[id]:
        raise ConnectionError("The receiver is down.")
    calls.append((what, id, key))


class Submit(motive.Command): ...


class Pay(motive.Command): ...


class Wire(motive.Command): ...


class Note(motive.Event):
    text: str


class Packed(motive.Event):
    tracking: str


class SampleNotice(motive.Intent):
    context: str


class SampleLedger(motive.Intent):
    amount: Decimal


class Goods(motive.Context):
    total: Decimal = Decimal("19.90")
    notes: list[str] = []
    receipt: str = ""
    tracking: str = ""


@motive.effect(idempotent_for=timedelta(days=1))
def charge(call):
    reach("charge", call.id, call.key)
    return f"charge-{call.id}"


@motive.effect
def wire(call):
    reach("wire", call.id, call.key)
    return f"wire-{call.id}"


def pack(call):
    reach("pack", call.id, call.key)
    return f"parcel for {call.context.receipt}"


def noted(step):
    if outage and step.event.text == "poison":
        raise RuntimeError("This note cannot be filed.")
    return {"notes": [*step.context.notes, step.event.text]}


def paying(command, effect):
    return (
        on(command, "Packing")
        .effect(effect)
        .assign(lambda step: {"receipt": step.receipt})
        .emit(lambda step: [SampleLedger(amount=step.context.total), SampleLedger(amount=Decimal(0))])
        .emit(lambda step: SampleNotice(context="paid"))
    )


class SampleOrder(motive.Chart[Goods]):
    name = "sample-order"
    version = 2
    upgrades = {1: lambda state, context: (["Cart" if name == "Basket" else name for name in state], context)}
    snapshot_history = True

    class Cart(motive.State):
        editable = ["notes"]
        transitions = [on(Submit, "Review")]

    class Review(motive.State):
        transitions = [
            after(timedelta(days=3)).emit(lambda step: SampleNotice(context="reminder")),
            after(timedelta(days=7), "Lapsed"),
            on(Note).assign(noted),
            paying(Pay, charge),
            paying(Wire, wire),
        ]

    class Packing(motive.State):
        committed = True
        activities = [motive.activity(pack, done=Packed)]
        transitions = [on(Packed, "Closed").assign(lambda step: {"tracking": step.event.tracking})]

    class Closed(motive.Final): ...

    class Lapsed(motive.Final): ...


class SampleApproval(motive.Chart):
    name = "sample-approval"
    shared = True

    class Waiting(motive.State):
        transitions = [on(Submit, "Approved").allow(motive.assigned)]

        def assignees(step):
            return motive.Actor("clerk")

    class Approved(motive.Final): ...


@motive.handler(SampleNotice)
def notify(intent, delivery):
    reach("notice", delivery.id, delivery.key)


@motive.handler(SampleLedger, ordered=True, attempts=1)
def book(intent, delivery):
    reach("ledger", delivery.id, delivery.key)
