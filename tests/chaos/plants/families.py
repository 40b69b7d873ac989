"""Faults in the handling of children, told and deferred events, and effects that nobody waits for."""

from datetime import timedelta
from unittest.mock import patch

from motive_django import SYSTEM, services
from motive_django.testing import drain, fast_forward
from tests.chaos.charts.trips import Trip
from tests.chaos.charts.work import Cancel, Next
from tests.chaos.plants.engine import claim_released_on_timeout
from tests.chaos.plants.inline import copying, keeping, losing, trigger

MESSAGE = "motive_django_message"
DEAF_SECONDS = 30  # so that events are deferred however slow the machine is


def load():
    for id, legs in (("joined", [{}, {"card": "declined"}, {"card": "error"}]), ("cancelled", [{"stays": True}] * 2)):
        services.start(Trip, id, actor=SYSTEM, context={"legs": legs, "deaf_seconds": DEAF_SECONDS})
        services.advance(Trip, id, Next(op=id), actor=SYSTEM)
    with fast_forward(timedelta(minutes=1)):
        services.advance(Trip, "cancelled", Cancel(op=""), actor=SYSTEM)
        drain()


def child_left_out():
    each = Trip.Away.children[0].each
    return patch.dict(vars(Trip.Away.children[0]), each=lambda step: dict(list(each(step).items())[1:]))


# The news is copied as its event, since the parent would pass over a second piece of news about the same child.
AS_EVENT = "NEW.kind := 'event'; NEW.name := 'LegEnded'; NEW.payload := json_build_object('leg', NEW.payload);"
NEWEST_FIRST = "NEW.deferred_at := timestamptz '2020-01-01' - NEW.number * interval '1 s'"
PLANTS = {
    "a child is left out": (child_left_out, "wrong number of children"),
    "a told event is lost": (losing(MESSAGE, """strpos(NEW.payload, '"number":2') > 0"""), "told event lost"),
    "a told event is copied": (copying(MESSAGE, "number", "NEW.name = 'Report'"), "told event applied twice"),
    "the newest deferred event goes first": (
        trigger("BEFORE UPDATE", MESSAGE, f"IF NEW.deferred_at IS NOT NULL THEN {NEWEST_FIRST}; END IF"),
        "told events out of order",
    ),
    "a deferred event stays so": (
        keeping(MESSAGE, "due_at", "OLD.due_at IS NULL"),
        "deferred event never offered",
        "parent waits in vain",
    ),
    "news is lost": (losing(MESSAGE, "NEW.kind = 'news'"), "parent waits in vain"),
    "news is copied": (copying(MESSAGE, "number", "NEW.kind = 'news'", AS_EVENT), "child counted twice"),
    "only one child is waited for": (
        trigger("BEFORE INSERT", "motive_django_child", "NEW.waiting := NEW.key = '0'"),
        "joined too early",
    ),
    "a cancel is lost": (losing(MESSAGE, "NEW.name = 'Abort'"), "cancel lost"),
    "a declined charge queues nothing": (losing(MESSAGE, "NEW.kind = 'failed'"), "timer's effect came to nothing"),
    "no answer is taken for a no": (claim_released_on_timeout, "charged twice", "charge that nobody sees"),
}
