"""Events that wait for a later state."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

import motive_django as motive
from motive_django import SYSTEM, Actor, on, services
from motive_django.models import Failure, Instance, Message
from motive_django.testing import drain, travel
from tests.app.charts.families import Heard, Radio
from tests.services.families import kit
from tests.services.families.kit import (
    HEAR,
    OPERATOR,
    Declined,
    Go,
    deploy,
    fire,
    lines,
    logs,
    records,
    row,
    start,
    state,
    use_up_attempts,
)  # fmt: skip
from tests.support.refusals import refused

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


def test_an_event_that_a_guard_turns_down_waits_while_one_that_it_admits_is_taken():
    picky = logs(on(Heard).when(lambda step: step.event.text == "good"), "good")
    ref = start(deploy(A=state(picky, on(Go, "B"), defer=[Heard]), B=state(HEAR)))
    for text in ("one", "good", "two"):
        kit.queue(ref, Heard(text=text))
    assert lines(ref) == ["good"]
    fire(ref, Go())
    assert lines(ref) == ["good", "one", "two"] and not records()


def test_one_that_must_wait_again_does_not_hold_up_those_behind_it():
    picky = logs(on(Heard).when(lambda step: step.event.text == "two"), "two")
    middle = state(picky, logs(on(Declined), "declined"), on(Go, "C"), defer=[Heard])
    ref = start(deploy(A=state(on(Go, "B"), defer=[Heard, Declined]), B=middle, C=state(HEAR)))
    for event in (Heard(text="one"), Declined(), Heard(text="two"), Heard(text="three")):
        kit.queue(ref, event)
    drain(), fire(ref, Go())
    assert lines(ref) == ["declined", "two"]
    fire(ref, Go())
    assert lines(ref) == ["declined", "two", "one", "three"]


def test_a_direct_call_is_refused_and_not_deferred():
    queue()
    with refused("no-transition"):
        services.advance(Lathe, 1, Job(number=1), actor=SYSTEM)
    assert not Message.objects.exists()


def test_a_told_event_is_deferred_too():
    telling = on(Radio).tell(lambda step: step.ref, lambda step: Heard(text="told"))
    fire(ref := start(deploy(A=state(telling, on(Go, "B"), defer=[Heard]), B=state(HEAR))), Radio(text=""))
    assert lines(ref) == []
    fire(ref, Go())
    assert lines(ref) == ["told"]


def test_deferred_events_with_effects_run_in_order():
    calls = []
    paying = on(Heard).effect(lambda call: calls.append(call.event.text) or "paid", failed=Declined)
    ref = start(deploy(A=state(on(Go, "B"), defer=[Heard]), B=state(paying, on(Declined))))
    for text in "abc":
        kit.queue(ref, Heard(text=text))
    drain(), fire(ref, Go()), drain()
    assert calls == [*"abc"]


def open_desk(*rules):
    speaking = logs(on(Radio).allow(lambda step: step.actor != Actor("banned")), lambda event: event.text)
    waiting = state(on(Go, "B"), *rules, defer=[Radio])
    return start(deploy(A=waiting, B=state(speaking), shared=True, can_view=lambda actor: True))


def test_a_persons_command_waits_and_is_judged_as_theirs_when_it_is_taken():
    ref = open_desk()
    for name in ("banned", "ann"):
        kit.queue(ref, Radio(text=name), Actor(name))
    drain(), fire(ref, Go())
    assert lines(ref) == ["ann"] and row(ref).diary.latest("position").actor == Actor("ann").key
    assert records(open=False) == ["dropped"]


def test_a_command_that_is_forbidden_now_is_dropped_and_not_deferred():
    kit.queue(open_desk(on(Radio).allow(lambda step: False)), Radio(text=""), Actor("ann"))
    drain()
    assert records() == ["dropped"] and not Message.objects.exists()


def test_erasing_the_person_whose_command_is_on_offer_offers_the_next():
    ref = open_desk()
    for name in ("ann", "bo", "ann"):
        kit.queue(ref, Radio(text=name), Actor(name))
    drain(), fire(ref, Go())
    services.ops.erase(Actor("ann"), **OPERATOR)
    assert lines(ref) == ["bo"] and not Message.objects.exists()


def test_erasing_an_instance_leaves_a_record_of_its_deferred_events():
    kit.queue(ref := open_desk(), Radio(text=""), Actor("ann")), drain()
    services.ops.erase(ref, **OPERATOR)
    assert records(open=True) == ["abandoned"]


@pytest.mark.parametrize("request_id", [None, "first"])
def test_skipping_one_that_fails_offers_the_next(request_id):
    dividing = logs(on(Job), lambda event: str(1 // event.number))
    ref = start(deploy(A=state(on(Go, "B"), defer=[Job]), B=state(dividing)))
    kit.queue(ref, Job(number=0), request_id=request_id), kit.queue(ref, Job(number=1))
    drain(), fire(ref, Go()), use_up_attempts()
    services.ops.skip(ref, **OPERATOR)
    assert lines(ref) == ["1"]
    services.ops.repair(ref, state="B", **OPERATOR)
    assert lines(ref) == ["1"] and not row(ref).mail_due
