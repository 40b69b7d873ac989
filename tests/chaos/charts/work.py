"""Every command carries the name of the client's operation, so that the checker can trace it."""

import asyncio
import os
import time
from datetime import timedelta
from random import random
from uuid import uuid4

from django.db import connection

import motive_django as motive
from motive_django import after, on
from testproject import gateway
from tests.chaos import flags, journal
from tests.chaos.rules.handlers import LIMIT, OVERDUE_SECONDS, RATE, STUCK
from tests.chaos.rules.versions import NEW

VERSION = int(os.environ.get("CHAOS_VERSION", NEW))  # of this process
SLOW_SECONDS, SLOW_TIMEOUT = 1.3, timedelta(seconds=2)  # a slow run outlasts its lease, and a hung one its timeout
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


class Cancel(motive.Command):
    op: str


class Prepared(motive.Event): ...


class Packed(motive.Event): ...


class Traced(motive.Intent):
    op: str


class Plain(Traced): ...


class Ordered(Traced): ...


class Flaky(Traced): ...


class Slow(Traced): ...


class Awaited(Traced): ...


class Limited(Traced): ...


class Rated(Traced): ...


class Failing(Traced): ...


class Doomed(Traced): ...


class Hanging(Traced): ...


class HangingAwaited(Traced): ...


class StuckMail(Traced): ...


class StuckText(Traced): ...


class StuckUpload(Traced): ...


class StuckPrint(Traced): ...


class Farewell(Traced):
    written_by: int  # the version of the chart


INTENTS = {intent.__name__: intent for intent in Traced.__subclasses__()}


def receive(intent, delivery, *, fail=False, **more):
    error = uuid4().hex if fail else None
    journal.write(
        "deliveries", name=type(intent).__name__, op=intent.op, chart=delivery.chart, id=delivery.id,
        position=delivery.position, key=delivery.key, attempt=delivery.attempt, error=error, at=time.time(),
        pid=os.getpid(), worker=os.environ.get("CHAOS_WORKER"), **more,
    )  # fmt: skip
    if error:
        raise ConnectionError(error)


def handler(intent, **options):
    """To plant a fault, a test has the handlers lose an option."""
    lost = os.environ.get("CHAOS_IGNORING", "").split()
    return motive.handler(intent, **{name: value for name, value in options.items() if name not in lost})


handler(Plain)(receive)
handler(Ordered, ordered=True)(receive)


@handler(Slow, timeout=SLOW_TIMEOUT)
def take_a_while(intent, delivery):
    time.sleep(SLOW_SECONDS if flags.is_raised(flags.SLOW) else 0.005)
    while flags.is_raised(flags.HUNG):
        time.sleep(0.1)
    receive(intent, delivery)


def hang_with_the_others(intent, delivery):
    if flags.is_raised(flags.STUCK):
        journal.write("hangs", name=type(intent).__name__, pid=os.getpid(), at=time.time())
    while flags.is_raised(flags.STUCK):
        time.sleep(0.1)
    receive(intent, delivery)


for stuck in STUCK:
    handler(INTENTS[stuck])(hang_with_the_others)


@handler(Farewell)
def note_the_version(intent, delivery):
    receive(intent, delivery, written_by=intent.written_by, read_by=VERSION)


@handler(Flaky, ordered=True)
def fail_once(intent, delivery):
    receive(intent, delivery, fail=delivery.attempt == 1)


@handler(Awaited, timeout=SLOW_TIMEOUT)
async def await_a_while(intent, delivery):
    await asyncio.sleep(SLOW_SECONDS if flags.is_raised(flags.SLOW) else 0.02)
    while flags.is_raised(flags.HUNG):
        await asyncio.sleep(0.1)
    receive(intent, delivery)


@handler(Limited, limit=LIMIT)
def take_one_of_few_places(intent, delivery):
    began = time.time()
    time.sleep(0.03)
    receive(intent, delivery, began=began)


@handler(Rated, rate=f"{RATE}/s")
def take_one_of_few_starts(intent, delivery):
    receive(intent, delivery, began=time.time())


@handler(Doomed, attempts=1)
def fail_for_an_operator(intent, delivery):
    receive(intent, delivery, fail=random() < 0.6)


def fence_of(delivery):
    with connection.cursor() as cursor:
        cursor.execute("SELECT fence FROM motive_django_outboxintent WHERE key = %s", [delivery.key])
        return (cursor.fetchone() or [None])[0]


def fail_once_after(wait, intent, delivery):
    """The first attempt waits and then fails. It logs whether its lease ended meanwhile."""
    if delivery.attempt > 1:
        return receive(intent, delivery)
    began, fence = time.time(), fence_of(delivery)

    def is_leased():
        return fence is not None and fence_of(delivery) == fence

    wait(is_leased)
    return receive(intent, delivery, fail=True, began=began, lease_ended=not is_leased())


@handler(Failing)
def fail_after_a_trap(intent, delivery):
    if delivery.attempt == 2:  # so that the row is still there when a stalled worker comes back to it
        receive(intent, delivery, fail=True)
    fail_once_after(lambda is_leased: flags.spring(flags.IN_HANDLER), intent, delivery)


@handler(Hanging, timeout=timedelta(seconds=0.2))
def outlive_the_timeout(intent, delivery):
    def hang(is_leased):
        for _ in range(OVERDUE_SECONDS):
            time.sleep(1)
            if not is_leased():
                break

    fail_once_after(hang, intent, delivery)


@handler(HangingAwaited, timeout=timedelta(seconds=0.2))
async def wait_to_be_cancelled(intent, delivery):
    began = time.time()
    if delivery.attempt == 1:
        await asyncio.sleep(OVERDUE_SECONDS)
    receive(intent, delivery, began=began)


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
            .emit(lambda step: [INTENTS[name](op=f"{step.event.op}/{n}") for n, name in enumerate(step.event.intents)])
        ]


def charge(address, call):
    client = gateway.Client(os.environ[address], timeout=0.5)
    card = (call.event if isinstance(call.event, Pay) else call.context).card
    try:
        return client.charge(10, key=call.key, card=card, reference=call.id)["id"]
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
                .emit(lambda step: Plain(op=f"{step.event.op}/0"))
            ]

        class Paid(motive.Final): ...

    return Checkout


class Terms(motive.Context):
    seconds: float = 1


async def pack(call):
    await asyncio.sleep(0.02)


class Offer(motive.Chart[Terms]):
    name = "offer"

    class Open(motive.State):
        editable = ["seconds"]
        transitions = [
            on(Accept, "Preparing"),
            after(lambda step: timedelta(seconds=step.context.seconds), "Expired").emit(lambda step: Plain(op="/0")),
        ]

    class Preparing(motive.State):
        activities = [motive.activity(lambda call: Prepared(), done=Prepared)]
        transitions = [on(Prepared, "Packing")]

    class Packing(motive.State):
        activities = [motive.activity(pack, done=Packed)]
        transitions = [on(Packed, "Ready")]

    class Ready(motive.Final): ...

    class Expired(motive.Final): ...


Keyed, Blind = checkout("keyed", charge_with_key), checkout("blind", charge_blindly)
