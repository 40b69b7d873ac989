"""Every command carries the name of the client's operation, so that the checker can trace it."""

import os
import time
from datetime import timedelta
from uuid import uuid4

import motive_django as motive
from motive_django import after, on
from testproject import gateway
from tests.chaos import journal

EFFECT_LEASE = timedelta(seconds=1.5)
EFFECT_TIMEOUT = timedelta(seconds=5)  # above the longest stall, and the gateway client's timeout


class Add(motive.Command):
    op: str
    valid: bool = True
    intents: list[str] = ["Plain"]


class Next(motive.Command):
    op: str


class Pay(motive.Command):
    op: str
    card: str


class Accept(motive.Command):
    op: str


class Prepared(motive.Event): ...


class Traced(motive.Intent):
    op: str


class Plain(Traced): ...


class Ordered(Traced): ...


class Flaky(Traced): ...


class Slow(Traced): ...


class Hanging(Traced): ...


INTENTS = {intent.__name__: intent for intent in Traced.__subclasses__()}


def receive(intent, delivery, *, fail=False):
    error = uuid4().hex if fail else None
    journal.write(
        "deliveries", name=type(intent).__name__, op=intent.op, chart=delivery.chart, id=delivery.id,
        position=delivery.position, key=delivery.key, attempt=delivery.attempt, error=error, at=time.time(),
    )  # fmt: skip
    if error:
        raise ConnectionError(error)


motive.handler(Plain)(receive)
motive.handler(Ordered, ordered=True)(receive)


@motive.handler(Slow)
def take_a_while(intent, delivery):
    time.sleep(0.005)
    receive(intent, delivery)


@motive.handler(Flaky, ordered=True)
def fail_once(intent, delivery):
    receive(intent, delivery, fail=delivery.attempt == 1)


@motive.handler(Hanging, timeout=timedelta(seconds=0.1))
def outlive_the_lease(intent, delivery):
    """The first attempt fails late, while its successor is at work."""
    succeeded, deadline = journal.folder() / f"taken-over-{delivery.key}", time.monotonic() + 10
    if delivery.attempt == 1:
        while not succeeded.exists() and time.monotonic() < deadline:
            time.sleep(0.02)
    receive(intent, delivery, fail=delivery.attempt == 1)
    succeeded.touch()
    time.sleep(0.6)


class Count(motive.Context):
    count: int = 0
    last: str = ""


class Tally(motive.Chart[Count]):
    name = "tally"

    class Open(motive.State):
        transitions = [
            on(Add)
            .when(lambda step: step.event.valid)
            .assign(lambda step: {"count": step.context.count + 1, "last": step.event.op})
            .emit(lambda step: [INTENTS[name](op=step.event.op) for name in step.event.intents])
        ]


def charge(address, call):
    client = gateway.Client(os.environ[address], timeout=0.5)
    try:
        return client.charge(10, key=call.key, card=call.event.card, reference=call.id)["id"]
    except gateway.Declined as declined:
        raise motive.EffectDeclined(declined) from declined


def look_up(call):
    if payment := gateway.Client(os.environ["KEYED_GATEWAY"], timeout=5).find(call.key):
        return payment["id"]
    raise motive.EffectFailed


@motive.effect(idempotent_for=timedelta(seconds=12), lease=EFFECT_LEASE, timeout=EFFECT_TIMEOUT, reconcile=look_up)
def charge_with_key(call):
    return charge("KEYED_GATEWAY", call)


@motive.effect(lease=EFFECT_LEASE, timeout=EFFECT_TIMEOUT)
def charge_blindly(call):
    return charge("BLIND_GATEWAY", call)


class Basket(motive.Context):
    notes: dict[str, bool] = {}
    receipt: str | None = None


def checkout(chart_name, effect):
    class Checkout(motive.Chart[Basket]):
        name = chart_name

        class Cart(motive.State):
            editable = ["notes"]
            transitions = [on(Next, "Review")]

        class Review(motive.State):
            transitions = [
                on(Pay, "Paid")
                .effect(effect)
                .assign(lambda step: {"receipt": step.receipt})
                .emit(lambda step: Plain(op=step.event.op))
            ]

        class Paid(motive.Final): ...

    return Checkout


class Terms(motive.Context):
    seconds: float = 1


class Offer(motive.Chart[Terms]):
    name = "offer"

    class Open(motive.State):
        editable = ["seconds"]
        transitions = [
            on(Accept, "Preparing"),
            after(lambda step: timedelta(seconds=step.context.seconds), "Expired").emit(lambda step: Plain(op="")),
        ]

    class Preparing(motive.State):
        activities = [motive.activity(lambda call: Prepared(), done=Prepared)]
        transitions = [on(Prepared, "Ready")]

    class Ready(motive.Final): ...

    class Expired(motive.Final): ...


CHARTS = {
    chart.name: chart for chart in (Tally, Offer, checkout("keyed", charge_with_key), checkout("blind", charge_blindly))
}
