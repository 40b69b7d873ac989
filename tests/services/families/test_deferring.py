"""Events that wait for a later state."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

import motive_django as motive
from motive_django import SYSTEM, on, services
from motive_django.models import Failure, Instance, Message
from motive_django.testing import drain, travel

pytestmark = pytest.mark.django_db


class Job(motive.Event):
    number: int


class Ping(motive.Event): ...


class Free(motive.Command): ...


class Close(motive.Command): ...


class Work(motive.Context):
    jobs: list[int] = []
    pings: int = 0


class Lathe(motive.Chart[Work]):
    name = "lathe"
    ttl = timedelta(days=1)
    transitions = [on(Ping).assign(lambda step: {"pings": step.context.pings + 1}), on(Close, "Closed")]

    class Busy(motive.State):
        defer = [Job]
        transitions = [on(Free, "Idle")]

    class Idle(motive.State):
        transitions = [on(Job, "Busy").assign(lambda step: {"jobs": [*step.context.jobs, step.event.number]})]

    class Closed(motive.Final): ...


def queue(*numbers):
    Instance.objects.exists() or services.start(Lathe, 1, actor=SYSTEM)
    return [services.enqueue(Lathe, 1, Job(number=n), actor=SYSTEM, request_id=n) for n in numbers]


def free():
    services.advance(Lathe, 1, Free(), actor=SYSTEM)
    drain()
    return services.load(Lathe, 1, actor=SYSTEM).context.jobs


def test_deferred_events_hold_up_nothing_and_come_back_oldest_first():
    queue(1, 2)
    services.enqueue(Lathe, 1, Ping(), actor=SYSTEM)
    drain()
    assert services.load(Lathe, 1, actor=SYSTEM).context.pings == 1
    assert services.status(Lathe, 1, actor=SYSTEM) == "running"
    assert queue(2, 3) == [False, True]
    assert [free(), free(), free(), free()] == [[1], [1, 2], [1, 2, 3], [1, 2, 3]]
    assert not (Message.objects.exists() or Failure.objects.exists())


def test_a_deferred_event_outlasts_the_ttl_and_the_retention_of_request_ids():
    queue(1), drain()
    with travel(timedelta(days=100)):
        drain()
        assert free() == [1]


def test_one_that_is_dropped_in_the_end_waits_for_an_operator():
    queue(1, 2), drain()
    services.advance(Lathe, 1, Close(), actor=SYSTEM)
    drain()
    assert list(Failure.objects.values_list("kind", "open")) == [("dropped", True)] * 2


def test_a_repair_offers_them_again():
    queue(1), drain()
    services.ops.repair(Instance.objects.get().ref, state="Idle", actor=SYSTEM, reason="A test.")
    drain()
    assert services.load(Lathe, 1, actor=SYSTEM).context.jobs == [1]


def test_a_change_of_state_costs_the_same_however_many_wait():
    def statements():
        with CaptureQueriesContext(connection) as captured:
            free()
        return len(captured)

    queue(*range(5)), drain(), free()
    few = statements()
    queue(*range(5, 100)), drain()
    assert statements() == few
