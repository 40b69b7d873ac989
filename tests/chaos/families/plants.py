"""Faults in the engine's handling of families. `main` runs trips under each in turn, named for the fault."""

from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from motive_django import SYSTEM, services
from motive_django.services.step import mailbox, telling
from motive_django.stores import children, messages
from motive_django.testing import drain, fast_forward
from tests.chaos.charts.trips import Trip
from tests.chaos.charts.work import Cancel, Next
from tests.chaos.plants import claim_released_on_timeout


def no_fault():
    return nullcontext()


def child_left_out():
    each = Trip.Away.children[0].each
    return patch.dict(vars(Trip.Away.children[0]), each=lambda step: dict(list(each(step).items())[1:]))


def losing(is_lost):
    message = telling._message
    return patch.object(telling, "_message", lambda row, receiver: None if is_lost(row) else message(row, receiver))


def told_event_lost():
    return losing(lambda row: '"number":2' in row.payload)


def news_lost():
    return losing(lambda row: row.name == "news:")


def cancel_lost():
    return losing(lambda row: row.name == "tell:Abort")


def told_event_copied():
    add = messages.add
    return patch.object(
        messages, "add", lambda queued: add([one for one in queued for _ in range(1 + (one[1].name == "Report"))])
    )


def news_copied():
    """Its event is copied, since the parent would pass over a second piece of news about the same child."""
    add = messages.add

    def with_copies(queued):
        for number, message in queued:
            yield number, message
            if message.kind == "news":
                yield number, message._replace(kind="event", name="LegEnded", payload=f'{{"leg":"{message.payload}"}}')

    return patch.object(messages, "add", lambda queued: add(list(with_copies(queued))))


def deferred_newest_first():
    defer, epoch = messages.defer, datetime(2020, 1, 1, tzinfo=UTC)
    return patch.object(
        messages, "defer", lambda one: defer(one._replace(due_at=epoch - timedelta(seconds=one.number)))
    )


def deferred_never_offered():
    return patch.object(messages, "offer_next", lambda *args: False)


def all_done_after_the_first():
    return patch.object(children, "is_waiting", lambda *args: False)


def failure_not_queued():
    return patch.object(mailbox, "add_failure", lambda *args: None)


# Each fault, with the card of the leg that is slowest to pay.
PLANTS = {
    no_fault: "hang",
    child_left_out: "declined",
    told_event_lost: "declined",
    told_event_copied: "declined",
    deferred_newest_first: "declined",
    deferred_never_offered: "declined",
    news_lost: "declined",
    news_copied: "declined",
    all_done_after_the_first: "hang",
    cancel_lost: "declined",
    failure_not_queued: "declined",
    claim_released_on_timeout: "hang",
}


def main():
    for plant, card in PLANTS.items():
        joined, cancelled = f"{plant.__name__}-joined", f"{plant.__name__}-cancelled"
        with plant():
            for id, legs in ((joined, [{}, {"card": card}]), (cancelled, [{"stays": True}] * 2)):
                services.start(Trip, id, actor=SYSTEM, context={"legs": legs})
                services.advance(Trip, id, Next(op=id), actor=SYSTEM)
            with fast_forward(timedelta(minutes=1)):
                services.advance(Trip, cancelled, Cancel(op=""), actor=SYSTEM)
                drain()
