"""Errors that are the fault of neither a request nor a chart, so that trying again may succeed."""

from django.db import InterfaceError, OperationalError

from motive_django.chart.errors import Refused, gettext_noop

OUTAGES = (OperationalError, InterfaceError)


class RowIsLocked(Refused):
    """Another transaction holds a row for which a step must not wait. Like an outage, it costs no attempt."""

    def __init__(self) -> None:
        super().__init__("conflict", gettext_noop("Something that this needs is being changed. Try again shortly."))


class LostRace(RowIsLocked, OperationalError):
    """The database undid a transaction in favour of another. A caller sees a refusal, and a worker an outage."""
