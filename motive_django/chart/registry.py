"""The charts that this process knows by name."""

from typing import Any

from motive_django.chart import codec
from motive_django.chart.machine import Machine, machine_of
from motive_django.chart.states import Chart, defined
from motive_django.chart.values import Intent

charts: dict[str, type[Chart[Any]]] = {}
discovered: list[type[Chart[Any]]] = []
intents: set[type[Intent]] = set()


def discover() -> None:
    """Register the charts that have been imported, and note them and the intents for the system checks."""
    for chart in defined:
        name = getattr(chart, "name", None)
        # A base with no name is abstract; one whose subclass keeps its name is an earlier version.
        if not any(name in (None, getattr(heir, "name", None)) for heir in chart.__subclasses__()):
            discovered.append(chart)
            if isinstance(name, str):
                charts[name] = chart
    defined.clear()
    pending = Intent.__subclasses__()
    while pending:
        intent = pending.pop()
        pending += intent.__subclasses__()
        if not intent.__subclasses__():
            intents.add(intent)


def use(chart: type[Chart[Any]]) -> Machine:
    """Compile a chart, and register it if discovery missed it, so that this process also does its work."""
    machine = machine_of(chart)
    if charts.get(machine.name) is not chart:
        charts[machine.name] = chart
    return machine


def find(name: str) -> Machine | None:
    return machine_of(charts[name]) if name in charts else None


def versions() -> dict[str, int]:
    return {name: chart.version for name, chart in list(charts.items())}


def token() -> str:
    """The registration token: the same in every process that runs the same charts at the same versions."""
    return codec.fingerprint(versions())
