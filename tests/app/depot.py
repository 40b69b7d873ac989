"""Charts whose work is slow, hangs or fails on request. Each call writes to a journal in the folder $DEPOT.

Only the tests that keep workers busy import this, and the workers that they start.
"""

import asyncio
import json
import os
import sys
import time
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path

from celery import shared_task
from django.contrib.auth.models import Group
from django.db import connection
from django.utils import timezone, translation

import motive_django as motive
from motive_django import SYSTEM, after, on, services

LIMIT, RATE = 3, 10
SHORT = timedelta(seconds=0.5)


def is_closed(gate):
    return Path(os.environ["DEPOT"], f"{gate}.closed").exists()


@contextmanager
def journal(label, key, attempt=1):
    def write(what, **more):
        line = {"what": what, "label": label, "key": key, "attempt": attempt, "pid": os.getpid(), "at": time.time()}
        with path.open("a") as file:
            file.write(json.dumps(line | more) + "\n")

    path = Path(os.environ["DEPOT"], "journal")
    write("start", locale=[translation.get_language(), timezone.get_current_timezone_name()])
    try:
        yield
    except BaseException as error:
        write("end", error=type(error).__name__)
        raise
    write("end", error=None)


class Errand(motive.Context):
    """It takes so many seconds, and then waits for as long as the gate with its label is closed."""

    label: str = ""
    seconds: float = 0
    padding: str = ""


def work(errand, call):
    with journal(errand.label, call.key, call.attempt):
        if errand.label.startswith("query"):
            connection.cursor().execute("SELECT 1")
        if errand.label == "french":
            translation.activate("fr"), timezone.activate("Europe/Paris")
        if errand.label == "exit":
            sys.exit()
        time.sleep(errand.seconds)
        while is_closed(errand.label):
            time.sleep(0.02)


async def async_work(errand, call):
    with journal(errand.label, call.key, call.attempt):
        if errand.label.startswith("query"):
            await Group.objects.acount()
        if errand.label == "write":
            await Group.objects.aupdate(name="written")
        if errand.label == "french":
            translation.activate("fr"), timezone.activate("Europe/Paris")
        if errand.label == "exit":
            sys.exit()
        if errand.label == "exit in a task":
            await asyncio.gather(asyncio.to_thread(sys.exit))
        while errand.label == "blocking" and is_closed("blocking"):
            time.sleep(0.02)
        if errand.label == "gather":
            ids = [f"gathered{number}" for number in range(10)]
            await asyncio.gather(*(services.asend(Till, id, Pay(), actor=SYSTEM) for id in ids))
        await asyncio.sleep(errand.seconds)
        while is_closed(errand.label):
            await asyncio.sleep(0.02)


class Chore(motive.Intent):
    label: str
    seconds: float


class SlowChore(Chore): ...


class QuickChore(Chore): ...


class HastyChore(Chore): ...


class OrderedChore(Chore): ...


class LimitedChore(Chore): ...


class RatedChore(Chore): ...


class AsyncChore(Chore): ...


class OrderedAsyncChore(Chore): ...


class HastyAsyncChore(Chore): ...


CHORES = {chore.__name__: chore for chore in Chore.__subclasses__()}
motive.handler(SlowChore)(work)
motive.handler(QuickChore)(work)
motive.handler(HastyChore, timeout=SHORT)(work)
motive.handler(OrderedChore, ordered=True)(work)
motive.handler(LimitedChore, limit=LIMIT)(work)
motive.handler(RatedChore, rate=f"{RATE}/s")(work)
motive.handler(AsyncChore)(async_work)
motive.handler(OrderedAsyncChore, ordered=True)(async_work)
motive.handler(HastyAsyncChore, timeout=SHORT)(async_work)


class Assign(motive.Command):
    chore: str
    labels: list[str]
    seconds: float


class Count(motive.Event): ...


class Tally(motive.Context):
    count: int = 0


class Depot(motive.Chart[Tally]):
    name = "depot"

    class Open(motive.State):
        transitions = [
            on(Assign).emit(lambda step: [chore_for(step.event, label) for label in step.event.labels]),
            on(Count).assign(lambda step: {"count": step.context.count + 1}),
        ]


def chore_for(event, label):
    return CHORES[event.chore](label=label, seconds=event.seconds)


class Finished(motive.Event): ...


class Failed(motive.Event):
    reason: str


def perform(call):
    work(call.context, call)


async def perform_async(call):
    await async_work(call.context, call)


def shift(chart_name, fn=perform, *, deadline=timedelta(days=1), **options):
    """A chart that starts with an activity."""

    class Shift(motive.Chart[Errand]):
        name = f"depot-{chart_name}"

        class Working(motive.State):
            activities = [motive.activity(fn, done=Finished, **options)]
            transitions = [on(Finished, "Done"), on(Failed, "Broken"), after(deadline, "Late")]

        class Done(motive.Final): ...

        class Broken(motive.Final): ...

        class Late(motive.Final): ...

    return Shift


PlainShift = shift("plain")
TimedShift = shift("timed", deadline=timedelta(seconds=0.3))
LimitedShift = shift("limited", limit=LIMIT)
RatedShift = shift("rated", perform_async, rate=f"{RATE}/s")
AsyncShift = shift("async", perform_async)
HastyShift = shift("hasty", timeout=SHORT, failed=Failed)
HastyAsyncShift = shift("hasty-async", perform_async, timeout=SHORT, failed=Failed)


class Ringing(motive.Chart[Errand]):
    class Set(motive.State):
        transitions = [after(lambda step: timedelta(seconds=step.context.seconds), "Rung")]

    class Rung(motive.State): ...


class Probe(Ringing):
    """Its timers show whether the work of the other charts holds anything up."""

    name = "depot-probe"


class Alarm(Ringing):
    name = "depot-alarm"


class Counter(motive.Chart[Tally]):
    name = "depot-counter"
    transitions = [on(Count).assign(lambda step: {"count": step.context.count + 1})]

    class Set(motive.State):
        transitions = [after(timedelta(days=1), "Rung")]

    class Rung(motive.State): ...


class ParcelAlarm(motive.Chart):
    name = "depot-parcel"
    subject = motive.Subject("app.Parcel")

    class Set(motive.State):
        transitions = [after(timedelta(days=1), "Rung")]

    class Rung(motive.State): ...


class Pay(motive.Command): ...


class PayAsync(motive.Command): ...


class PayHastily(motive.Command): ...


class PayAsyncHastily(motive.Command): ...


def charge(call):
    """With the gateway down, a sender is turned away at once. A worker's attempt first takes its time."""
    is_down = is_closed("gateway")
    with nullcontext() if is_down and call.attempt == 1 else journal("charge", call.key, call.attempt):
        if is_down:
            time.sleep(call.context.seconds * (call.attempt > 1))
            raise TimeoutError("The gateway does not answer.")
        time.sleep(0.05)
        while is_closed(call.context.label):
            time.sleep(0.02)
    return "paid"


async def charge_async(call):
    if is_closed("gateway"):
        raise TimeoutError("The gateway does not answer.")
    await async_work(call.context, call)
    return "paid"


repeatable = motive.effect(idempotent_for=timedelta(days=1))
hasty = motive.effect(idempotent_for=timedelta(days=1), lease=SHORT, timeout=SHORT)


class Till(motive.Chart[Errand]):
    name = "depot-till"

    class Open(motive.State):
        transitions = [
            on(Pay, "Paid").effect(repeatable(charge)),
            on(PayAsync, "Paid").effect(repeatable(charge_async)),
            on(PayHastily, "Paid").effect(hasty(charge)),
            on(PayAsyncHastily, "Paid").effect(hasty(charge_async)),
        ]

    class Paid(motive.Final): ...


class Subscription(motive.Chart):
    """It charges as soon as it starts, with nobody present."""

    name = "depot-subscription"

    class Due(motive.State):
        transitions = [after(timedelta(0), "Paid").effect(lambda call: "paid", failed=Failed), on(Failed)]

    class Paid(motive.Final): ...


@shared_task(name="depot.own_task", ignore_result=True)
def own_task(key, seconds=0):
    """One of the project's own Celery tasks."""
    with journal("own task", key):
        time.sleep(seconds)
