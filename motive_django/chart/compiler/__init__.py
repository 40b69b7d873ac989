"""Turning a chart's classes into a `Machine`, and finding the mistakes in them."""

from typing import Any

from motive_django.chart.compiler.lint import check_chart, check_child
from motive_django.chart.compiler.machine import Configuration, Machine
from motive_django.chart.compiler.nodes import Edge, Node
from motive_django.chart.compiler.planner import Plan
from motive_django.chart.definition import Chart


def machine_of(chart: type[Chart[Any]]) -> Machine:
    """Compile a chart on its first use. A mistake in it raises ChartError."""
    machine: Machine | None = getattr(chart, "_machine", None)
    if machine is None:
        if not (isinstance(chart, type) and issubclass(chart, Chart)):
            raise TypeError(f"Expected a subclass of motive.Chart, not {chart!r}.")
        machine = Machine(chart)
        check_chart(machine)
        for node in machine.ordered:
            for spawn in (spawn for spawn in node.spawns if not isinstance(spawn.chart, str)):
                check_child(node, spawn, machine_of(spawn.chart))
        chart._machine = machine
    return machine
