"""A pledge is charged at its deadline, unless its child withdraws it or finishes first. The child has two versions."""

from datetime import timedelta

import motive_django as motive
from motive_django import after, on
from tests.chaos.charts.trips import Declined
from tests.chaos.charts.work import EFFECT_LEASE, EFFECT_TIMEOUT, VERSION, Cancel, Farewell, Next
from tests.chaos.rules.versions import NEW, PLEDGE_SECONDS


class Withdraw(motive.Event): ...


class Backed(motive.Event): ...


class Named(motive.Context):
    name: str = ""


class Titled(motive.Context):
    title: str = ""


def rename(states, context):
    return states, {"title": context["name"]}


def backer(number):
    class Backer(motive.Chart[Titled if number == NEW else Named]):
        name = "backer"
        version = number
        upgrades = {1: rename} if number == NEW else {}

        class Deciding(motive.State):
            transitions = [
                on(Next, "Gone"),
                on(Cancel, "Leaving")
                .tell(lambda step: step.parent, lambda step: Withdraw())
                .emit(lambda step: Farewell(op=f"{step.event.op}/0", written_by=number)),
            ]

        class Leaving(motive.State):
            transitions = [after(timedelta(seconds=0.1), "Gone")]

        class Gone(motive.Final): ...

    return Backer


Backer = backer(VERSION)


@motive.effect(idempotent_for=timedelta(days=1), lease=EFFECT_LEASE, timeout=EFFECT_TIMEOUT)
def collect(call):
    return "collected"


class Pledge(motive.Chart[Named]):
    name = "pledge"

    class Open(motive.State):
        children = [motive.spawn("backer", each=lambda step: {"only": {}}, done=lambda *_: Backed(), cancel=None)]
        transitions = [
            after(timedelta(seconds=PLEDGE_SECONDS), "Charged").effect(collect, failed=Declined),
            on(Declined, "Charged"),
            on(Withdraw, "Withdrawn"),
            on(Backed, "Met"),
        ]

    class Charged(motive.State):
        transitions = [on(Withdraw)]

    class Withdrawn(motive.Final): ...

    class Met(motive.Final): ...
