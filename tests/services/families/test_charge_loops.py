"""Effects that succeed and set each other off, and the runs of effects that only look like that."""

from datetime import timedelta

import pytest
from django.utils import timezone

import motive_django as motive
from motive_django import SYSTEM, Actor, after, on, services
from motive_django.models import Failure
from motive_django.services import ops
from motive_django.testing import drain, travel
from tests.app.charts.families import Heard
from tests.services.families.kit import DAY, OPERATOR, Declined, Go, deploy, fire, load, logs, queue, start, state

pytestmark = pytest.mark.django_db
AGAIN = Heard(text="again")


@pytest.fixture
def calls():
    return []


@pytest.fixture
def charging(calls):
    def charge(call):
        calls.append(call.ref)
        if len(calls) > 40:
            raise motive.EffectDeclined("This ends a loop that nothing else has.")
        return call.key

    return lambda transition: transition.effect(charge, failed=Declined)


@pytest.mark.parametrize("loop", ["a time that stays", "a time that creeps", "no delay", "an activity", "telling"])
def test_a_loop_of_successful_effects_parks_until_an_operator_lets_it_go_on(charging, calls, loop):
    yesterday = timezone.now() - DAY
    trigger = {
        "a time that stays": after(lambda step: yesterday, "Due"),
        "a time that creeps": after(lambda step: step.now - DAY, "Due"),
        "no delay": after(timedelta(0), "Due"),
        "an activity": on(Heard, "Due"),
        "telling": on(Heard).tell(lambda step: step.ref, lambda step: AGAIN),
    }[loop]
    activities = [motive.activity(lambda call: AGAIN, done=Heard)] if loop == "an activity" else []
    ref = start(chart := deploy(Due=state(charging(trigger), on(Declined), activities=activities)))
    if loop == "telling":
        queue(ref, AGAIN)
    drain()
    assert (len(calls), services.status(chart, ref, actor=SYSTEM)) == (15, "parked")
    assert Failure.objects.filter(kind="parked").count() == 1
    ops.retry(ref, **OPERATOR), drain()
    assert (len(calls), services.status(chart, ref, actor=SYSTEM)) == (30, "parked")


def test_two_instances_that_charge_and_tell_each_other_are_stopped(charging, calls):
    answer = charging(on(Heard)).tell(lambda step: step.context.peer, lambda step: AGAIN)
    chart = deploy(Open=state(answer, on(Declined), on(Go)))
    first = start(chart)
    second = start(chart, id=2, peer=first)
    services.advance(chart, first, Go(), actor=SYSTEM, context={"peer": second})
    queue(first, AGAIN), drain()
    assert (calls.count(first), calls.count(second)) == (15, 15)


def test_a_subscription_catches_up_on_all_the_months_that_it_missed(charging, calls):
    began, month = timezone.now(), 30 * DAY
    monthly = after(lambda step: began + month * (len(step.context.lines) + 1), "Active")
    ref = start(deploy(Active=state(logs(charging(monthly), "paid"), on(Declined))))
    with travel(24 * month + DAY):
        drain()
        assert (len(calls), load(ref).hold) == (24, None)


@pytest.mark.parametrize("cause", ["a person", "new data", "a request id"])
def test_charges_that_each_have_a_cause_of_their_own_go_on(charging, calls, cause):
    due = state(charging(after(timedelta(0), "Idle")), on(Declined))
    chart = deploy(Idle=state(on(Go, "Due"), on(Heard, "Due")), Due=due)
    ref = services.start(chart, 1, actor=Actor("ann")).ref
    for turn in range(17):
        if cause == "a person":
            services.advance(chart, ref, Go(), actor=Actor("ann"))
        elif cause == "new data":
            fire(ref, Heard(text=str(turn)))
        else:
            queue(ref, AGAIN, request_id=str(turn))
        drain()
    assert (len(calls), load(ref).hold) == (17, None)


def test_a_backlog_of_equal_told_events_is_no_loop(charging, calls):
    ref = start(
        deploy(Open=state(charging(on(Heard)), on(Declined), on(Go).tell(lambda step: step.ref, lambda step: AGAIN)))
    )
    fire(ref, *[Go()] * 17), drain()
    assert (len(calls), load(ref).hold) == (17, None)
