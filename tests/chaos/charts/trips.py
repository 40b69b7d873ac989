"""A trip whose legs are its children. Each leg pays from a timer and tells the trip, which defers what it is told."""

from datetime import timedelta

import motive_django as motive
from motive_django import after, on
from tests.chaos.charts.work import Cancel, Next, charge_with_key


class Report(motive.Event):
    leg: str
    number: int


class LegEnded(motive.Event):
    leg: str


class AllEnded(motive.Event): ...


class Abort(motive.Event): ...


class Declined(motive.Event): ...


class Ticket(motive.Context):
    card: str = "ok"
    stays: bool = False  # until it is cancelled
    receipt: str | None = None
    reports: int = 0


# Each step of a leg enters one state, so its parent must get as many reports as the leg has steps.
REPORT = [
    motive.assign(lambda step: {"reports": step.context.reports + 1}),
    motive.tell(lambda step: step.parent, lambda step: Report(leg=step.ref, number=step.context.reports)),
]


class Leg(motive.Chart[Ticket]):
    name = "leg"

    class Paying(motive.State):
        entry = REPORT
        transitions = [
            after(timedelta(seconds=0.05), "Travelling")
            .effect(charge_with_key, failed=Declined)
            .assign(lambda step: {"receipt": step.receipt}),
            on(Declined, "Paying").assign(lambda step: {"card": "ok"}),
            on(Abort, "Aborted"),
        ]

    class Travelling(motive.State):
        entry = REPORT
        transitions = [
            after(timedelta(seconds=0.1), "Arrived").when(lambda step: not step.context.stays),
            on(Abort, "Aborted"),
        ]

    class Arrived(motive.Final):
        entry = REPORT

    class Aborted(motive.Final):
        entry = REPORT


class Route(motive.Context):
    legs: list[Ticket] = []
    deaf_seconds: float = 0.3


class Trip(motive.Chart[Route]):
    name = "trip"

    class Planning(motive.State):
        editable = ["legs"]
        transitions = [on(Next, "Away")]

    class Away(motive.State):
        children = [
            motive.spawn(
                Leg,
                each=lambda step: dict(enumerate(step.context.legs)),
                done=lambda key, child: LegEnded(leg=child.ref),
                all_done=AllEnded,
                cancel=Abort,
            )
        ]
        transitions = [on(Cancel, "Cancelled"), on(AllEnded, "Home")]

        class Deaf(motive.State):
            defer = [Report, LegEnded]
            transitions = [after(lambda step: timedelta(seconds=step.context.deaf_seconds), "Listening")]

        class Listening(motive.State):
            transitions = [on(Report), on(LegEnded)]

    class Cancelled(motive.State):
        transitions = [on(Report)]

    class Home(motive.Final): ...
