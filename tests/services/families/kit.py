"""Small charts that are put together in a line or two, and ways to look at what became of them."""

from datetime import timedelta

import motive_django as motive
from motive_django import SYSTEM, on, services, spawn
from motive_django.chart import registry
from motive_django.models import Failure, Instance
from motive_django.testing import drain, travel
from tests.app.charts.families import AllIn, Arrive, Heard, Log, Truck, TruckDone, TurnBack, note

DAY = timedelta(days=1)
OPERATOR = {"actor": SYSTEM, "reason": "A test."}


class Go(motive.Command): ...


class Back(motive.Command): ...


class Declined(motive.Event):
    reason: str = ""


def state(*transitions, base=motive.State, **members):
    return type("State", (base,), {"transitions": list(transitions), **members})


def deploy(version=1, *, name="fleet", renames=None, **members):
    """Make a chart the one that this process runs. Its upgrades rename the states that they are given."""

    def upgrade(names, context):
        return [(renames or {}).get(name, name) for name in names], context

    class Base(motive.Chart[Log]): ...

    options = {"name": name, "version": version, "upgrades": dict.fromkeys(range(1, version), upgrade)}
    return run_as(type("Fleet", (Base,), options | members))


def run_as(chart):
    registry.charts[chart.name] = chart
    return chart


def trucks(chart=Truck, **options):
    """A state's `children`: one for each of the context's plates."""
    usual = {
        "each": lambda step: dict.fromkeys(step.context.plates),
        "done": lambda key, child: TruckDone(plate=key, outcome=child.state[0]),
        "all_done": AllIn,
        "cancel": TurnBack,
    }
    return [spawn(chart, **usual | options)]


def logs(transition, text):
    return transition.assign(note(text if callable(text) else lambda event: text))


HEAR = logs(on(Heard), lambda event: event.text)
COUNT = logs(on(TruckDone), lambda event: f"{event.plate} {event.outcome}")
JOIN = logs(on(AllIn), "all")


def start(chart, *plates, id=1, **context):
    return services.start(chart, id, actor=SYSTEM, context={"plates": [*map(str, plates)], **context}).ref


def row(ref):
    return Instance.objects.get(ref=ref)


def chart_of(ref):
    return registry.charts[row(ref).chart]


def load(ref):
    return services.load(chart_of(ref), ref, actor=SYSTEM)


def fire(ref, *events):
    for event in events:
        services.advance(chart_of(ref), ref, event, actor=SYSTEM)


def queue(ref, event, actor=SYSTEM, **options):
    return services.enqueue(chart_of(ref), ref, event, actor=actor, **options)


def arrive(*refs):
    for ref in refs:
        fire(ref, Arrive())


def children(ref):
    return [child.ref for child in services.children(chart_of(ref), ref, actor=SYSTEM)]


def states(ref):
    """Those of its children, once the workers are idle."""
    drain()
    return [child.state[0] for child in services.children(chart_of(ref), ref, actor=SYSTEM)]


def lines(ref):
    """Its log, once the workers are idle."""
    drain()
    return load(ref).context.lines


def use_up_attempts():
    for hours in range(5):
        with travel(timedelta(hours=hours)):
            drain()


def records(**where):
    return list(Failure.objects.filter(**where).order_by("number").values_list("kind", flat=True))
