"""Work that must go on while handlers hang or a table is locked, and the chart whose tables those are."""

import time
from datetime import timedelta

import motive_django as motive
from motive_django import after, on
from tests.chaos import journal
from tests.chaos.charts.trips import Declined
from tests.chaos.charts.work import EFFECT_LEASE, EFFECT_TIMEOUT
from tests.chaos.rules.blockages import TICKS

MOMENT = timedelta(seconds=0.05)
TICK = timedelta(seconds=0.4)


class Ping(motive.Intent):
    began: float


class Launch(motive.Context):
    began: float = 0


def note(what, began):
    journal.write("probes", what=what, began=began, at=time.time())


@motive.handler(Ping)
def answer(intent, delivery):
    note("handler", intent.began)


@motive.effect(idempotent_for=timedelta(days=1), lease=EFFECT_LEASE, timeout=EFFECT_TIMEOUT)
def land(call):
    note("effect", call.context.began)
    return "landed"


class Probe(motive.Chart[Launch]):
    """It needs a handler, a timer and an effect, and neither a gateway nor a table of the site's."""

    name = "probe"

    class Waiting(motive.State):
        editable = ["began"]
        entry = [motive.emit(lambda step: Ping(began=step.context.began))]
        transitions = [after(MOMENT, "Rung")]

    class Rung(motive.State):
        transitions = [after(MOMENT, "Landed").effect(land, failed=Declined), on(Declined, "Rung")]

    class Landed(motive.Final): ...


class Ticks(motive.Context):
    ticks: int = 0


class Clock(motive.Chart[Ticks]):
    """Each tick writes to its subject's table and its projection's, so a lock on either meets a worker."""

    name = "clock"
    subject = motive.Subject("chaos.Tower", state_field="status")
    projection = motive.Projection("chaos.Dial", lambda step: {"ticks": step.context.ticks})

    class Ticking(motive.State):
        transitions = [
            after(TICK, "Ticking").assign(lambda step: {"ticks": step.context.ticks + 1}),
            motive.always("Stopped").when(lambda step: step.context.ticks == TICKS),
        ]

    class Stopped(motive.Final): ...
