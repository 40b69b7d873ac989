"""Where an instance can still go."""

from motive_django.chart.lint import _reach
from motive_django.chart.machine import Config
from motive_django.chart.values import Event


def may_take_later(config: Config, event: type[Event]) -> bool:
    """Whether a state that is active, or can still be reached, has a transition on this event."""
    machine = config.machine
    reached = 0 if config.done else _reach(machine, config.active, lambda edge: True, strict=True)
    return any(edge.trigger is event and edge.source.bit & reached for edge in machine.edges)
