"""A convoy that waits for its trucks, and instances that tell each other things."""

from datetime import timedelta

import motive_django as motive
from motive_django import after, on, spawn
from testproject.payments import RefundRequested, charge_card


class Depart(motive.Command): ...


class Arrive(motive.Command): ...


class Radio(motive.Command):
    text: str


class Recall(motive.Command): ...


class Disband(motive.Command): ...


class TurnBack(motive.Event): ...


class Heard(motive.Event):
    text: str


class TruckDone(motive.Event):
    plate: str
    outcome: str


class AllIn(motive.Event): ...


class Load(motive.Context):
    tons: int = 0


class Log(motive.Context):
    plates: list[str] = []
    lines: list[str] = []
    peer: motive.Ref | None = None


def note(text):
    return lambda step: {"lines": [*step.context.lines, text(step.event)]}


class Truck(motive.Chart[Load]):
    name = "truck"

    class Driving(motive.State):
        transitions = [
            on(Arrive, "Arrived"),
            on(TurnBack, "Returned"),
            on(Radio).tell(lambda step: step.parent, lambda step: Heard(text=step.event.text)),
            after(timedelta(days=30), "Lost"),
        ]

    class Arrived(motive.Final): ...

    class Returned(motive.Final): ...

    class Lost(motive.Final): ...


class Convoy(motive.Chart[Log]):
    name = "convoy"
    transitions = [
        on(Heard).assign(note(lambda event: event.text)),
        on(Radio).tell(lambda step: step.context.peer, lambda step: Heard(text=step.event.text)),
    ]

    class Depot(motive.State):
        transitions = [on(Depart, "Away")]

    class Away(motive.State):
        children = [
            spawn(
                Truck,
                each=lambda step: {plate: {"tons": len(plate)} for plate in step.context.plates},
                done=lambda key, child: TruckDone(plate=key, outcome=child.state[0]),
                all_done=AllIn,
                cancel=TurnBack,
            )
        ]
        transitions = [
            on(TruckDone).assign(note(lambda event: f"{event.plate} {event.outcome}")),
            on(AllIn, "Over"),
            on(Disband, "Depot"),
        ]

        class Rolling(motive.State):
            transitions = [on(Recall, "Recalling")]

        class Recalling(motive.State):
            entry = [motive.tell(lambda step: step.children, lambda step: TurnBack())]

    class Over(motive.Final): ...


class TollRefused(motive.Event): ...


class Toll(motive.Context):
    payment: str = ""


@motive.effect(idempotent_for=timedelta(days=1))
def pay_toll(call):
    return charge_card(call, 5, "ok")["id"]


class Crossing(motive.Chart[Toll]):
    """It pays at once, with nobody waiting, and gets its money back if it is turned back after that."""

    name = "crossing"

    class Queueing(motive.State):
        transitions = [
            after(timedelta(0), "Aboard")
            .effect(pay_toll, failed=TollRefused)
            .assign(lambda step: {"payment": step.receipt}),
            on(TollRefused, "Returned"),
            on(TurnBack, "Returned"),
        ]

    class Aboard(motive.State):
        transitions = [
            on(TurnBack, "Refunded").emit(lambda step: RefundRequested(payment=step.context.payment, amount=5))
        ]

    class Returned(motive.Final): ...

    class Refunded(motive.Final): ...


class Ferry(motive.Chart[Log]):
    name = "ferry"

    class Loading(motive.State):
        children = [spawn(Crossing, each=lambda step: dict.fromkeys(step.context.plates), cancel=TurnBack)]
        transitions = [on(Disband, "Cancelled")]

    class Cancelled(motive.Final): ...
