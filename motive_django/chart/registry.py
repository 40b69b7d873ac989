"""The charts that this process knows by name."""

from typing import Any, TypeVar

from motive_django.chart import codec
from motive_django.chart.compiler import Machine, Node, check_child, machine_of
from motive_django.chart.definition import Chart, Intent
from motive_django.chart.definition.family import Spawn
from motive_django.chart.errors import ChartError, suggest

T = TypeVar("T")

charts: dict[str, type[Chart[Any]]] = {}
discovered: list[type[Chart[Any]]] = []
intents: set[type[Intent]] = set()


def discover() -> None:
    """Register the charts that have been imported, and note them and the intents for the system checks."""
    discovered[:] = [chart for chart in _subclasses(Chart) if not _is_only_a_base(chart)]
    charts.update({chart.name: chart for chart in discovered if isinstance(getattr(chart, "name", None), str)})
    intents.update(intent for intent in _subclasses(Intent) if not intent.__subclasses__())


def _subclasses(base: type[T]) -> list[type[T]]:
    return list(dict.fromkeys(sub for child in base.__subclasses__() for sub in (child, *_subclasses(child))))


def _is_only_a_base(chart: type[Chart[Any]]) -> bool:
    """Whether a chart has subclasses and no name, or has a subclass with the same name and another version."""
    name = getattr(chart, "name", None)
    return any(name is None or (sub.name == name and sub.version != chart.version) for sub in _subclasses(chart))


def use(chart: type[Chart[Any]]) -> Machine:
    """Compile a chart, and register it if discovery missed it, so that this process also does its work."""
    machine: Machine = getattr(chart, "_machine", None) or machine_of(chart)
    known = charts.get(machine.name)
    # An earlier version, kept as a base class or for a test, must not take the present one's place.
    if known is None or (known is not chart and known.version <= chart.version):
        charts[machine.name] = chart
    return machine


def find(name: str) -> Machine | None:
    return use(charts[name]) if name in charts else None


def machines() -> list[Machine]:
    return [use(chart) for chart in list(charts.values())]


def child_of(node: Node, spawn: Spawn) -> Machine:
    """The chart that a state spawns. Given by name, it can be the parent's own chart, or one defined later."""
    chart = spawn.chart
    if isinstance(chart, str) and chart not in charts:
        raise ChartError(f'{node.path}: spawn(...) names "{chart}", which is no chart.{suggest(chart, charts)}')
    machine = use(charts[chart] if isinstance(chart, str) else chart)
    check_child(node, spawn, machine)
    return machine


def versions() -> dict[str, int]:
    return {name: chart.version for name, chart in list(charts.items())}


def deployment_hash() -> str:
    """A hash that is the same in every process that runs the same charts at the same versions."""
    return codec.fingerprint(versions())
