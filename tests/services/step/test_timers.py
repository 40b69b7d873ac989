"""Timers: armed on entry, cancelled on exit, and ahead of any later call."""

from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import motive_django as motive
from motive_django import SYSTEM, after, on, services
from motive_django.models import Failure, Instance, Message
from motive_django.stores import sql
from motive_django.testing import drain, travel
from tests.support.refusals import refused

pytestmark = pytest.mark.django_db


def days(count):
    return timedelta(days=count)


class Hold(motive.Command): ...


class Reopen(motive.Command): ...


class Accept(motive.Command): ...


class Tally(motive.Context):
    reminders: int = 0


class Offer(motive.Chart[Tally]):
    name = "timers-offer"

    class Open(motive.State):
        transitions = [
            after(days(3)).assign(lambda step: {"reminders": step.context.reminders + 1}),
            after(days(7), "Escalated"),
            on(Hold, "Held"),
            on(Reopen, "Open"),
            on(Accept, "Accepted"),
        ]

    class Held(motive.State):
        transitions = [on(Reopen, "Open")]

    class Escalated(motive.State): ...

    class Accepted(motive.Final): ...


def after_days(count, chart=Offer, id=1):
    with travel(days(count)):
        drain()
    return services.load(chart, id, actor=SYSTEM)


def waiting_for(transition):
    class Waiter(motive.Chart[Tally]):
        name = "timers-waiter"

        class Open(motive.State):
            transitions = [transition, on(Accept, "Over")]

        class Over(motive.State): ...

    return Waiter


def test_a_reminder_does_not_reset_the_escalation():
    services.start(Offer, 1, actor=SYSTEM)
    assert after_days(2.99).context.reminders == 0
    assert after_days(3).context.reminders == 1
    assert after_days(6.99).state == ("Open",)
    escalated = after_days(7)
    assert (escalated.state, escalated.context.reminders) == (("Escalated",), 1)
    assert not Message.objects.exists()


def test_leaving_a_state_cancels_its_timers_and_entering_again_arms_them_anew():
    services.start(Offer, 1, actor=SYSTEM)
    services.advance(Offer, 1, Hold(), actor=SYSTEM)
    assert not Message.objects.exists()
    assert after_days(10).position == 2
    with travel(days(10)):
        services.advance(Offer, 1, Reopen(), actor=SYSTEM)
    with travel(days(12)):
        services.advance(Offer, 1, Reopen(), actor=SYSTEM)
    assert after_days(14.9).context.reminders == 0
    assert after_days(18.9).state == ("Open",)
    assert after_days(19).state == ("Escalated",)


def test_a_due_timer_beats_a_late_click_with_no_worker(alice):
    services.start(Offer, 1, actor=alice)
    with travel(days(8)), refused("no-transition"):
        services.advance(Offer, 1, Accept(), actor=alice)
    entries = services.history(Offer, 1, actor=alice)[1:]
    assert [(entry.event, entry.actor) for entry in entries] == [("after:Open", SYSTEM)] * 2
    assert services.load(Offer, 1, actor=alice).state == ("Escalated",)


def test_a_timer_and_a_queued_event_go_by_their_times():
    for id, day in ((1, 6), (2, 8)):
        services.start(Offer, id, actor=SYSTEM)
        with travel(days(day)):
            services.enqueue(Offer, id, Accept(), actor=SYSTEM)
    assert [after_days(9, id=id).state for id in (1, 2)] == [("Accepted",), ("Escalated",)]


def test_a_timer_that_cannot_be_applied_still_keeps_the_click_out():
    chart = waiting_for(after(days(1), "Over").assign(lambda step: 1 / 0))
    services.start(chart, 1, actor=SYSTEM)
    with travel(days(2)), refused("internal-error"):
        services.advance(chart, 1, Accept(), actor=SYSTEM)
    assert services.status(chart, 1, actor=SYSTEM) == "recovering"


def test_a_timer_whose_guard_says_no_is_dropped():
    chart = waiting_for(after(days(1), "Over").when(lambda step: False))
    services.start(chart, 1, actor=SYSTEM)
    assert after_days(2, chart).position == 1
    assert [failure.kind for failure in Failure.objects.all()] == ["dropped"]
    assert services.advance(chart, 1, Accept(), actor=SYSTEM).state == ("Over",)


@pytest.mark.parametrize("delay", [lambda step: days(2), lambda step: step.now + days(2)])
def test_a_delay_can_be_computed(delay):
    chart = waiting_for(after(delay, "Over"))
    services.start(chart, 1, actor=SYSTEM)
    assert [after_days(day, chart).state for day in (1.9, 2)] == [("Open",), ("Over",)]


@pytest.mark.parametrize("delay", [5, None, datetime(2030, 1, 1)])
def test_a_delay_that_is_no_time_refuses_the_step(delay):
    with refused("internal-error"):
        services.start(waiting_for(after(lambda step: delay, "Over")), 1, actor=SYSTEM)
    assert not Instance.objects.exists()


def test_timers_wait_while_an_instance_is_paused():
    ref = services.start(Offer, 1, actor=SYSTEM).ref
    services.ops.pause(ref, actor=SYSTEM, reason="An audit.")
    assert after_days(8).position == 1
    services.ops.resume(ref, actor=SYSTEM, reason="It is over.")
    assert after_days(8).state == ("Escalated",)


def test_the_timers_of_a_parent_and_of_the_chart_outlast_moves_inside():
    class Nested(motive.Chart):
        name = "timers-nested"
        transitions = [after(days(9), "Gone")]

        class Outer(motive.State):
            transitions = [after(days(5), "Late")]

            class First(motive.State):
                transitions = [on(Hold, "Second")]

            class Second(motive.State): ...

        class Late(motive.State): ...

        class Gone(motive.Final): ...

    services.start(Nested, 1, actor=SYSTEM)
    with travel(days(4)):
        services.advance(Nested, 1, Hold(), actor=SYSTEM)
    assert [after_days(day, Nested).state for day in (5, 9)] == [("Late",), ("Gone",)]


@given(st.lists(st.tuples(st.integers(0, 4), st.sampled_from([Hold, Reopen, None])), max_size=8))
@settings(max_examples=25)
def test_the_outcome_is_the_same_however_the_workers_lag(moves):
    id = services.start(Offer, actor=SYSTEM).id
    state, entered, reminded, reminders, today = "Open", 0, False, 0, 0
    for wait, command in moves:
        today += wait
        if state == "Open" and today - entered >= 3 and not reminded:
            reminded, reminders = True, reminders + 1
        if state == "Open" and today - entered >= 7:
            state = "Escalated"
        with travel(days(today)):
            if command is None:
                drain()
            elif state == "Escalated" or (state, command) == ("Held", Hold):
                with refused("no-transition"):
                    services.advance(Offer, id, command(), actor=SYSTEM)
            else:
                services.advance(Offer, id, command(), actor=SYSTEM)
                state, entered, reminded = "Held" if command is Hold else "Open", today, False
        snapshot = services.load(Offer, id, actor=SYSTEM)
        assert (snapshot.state, snapshot.context.reminders) == ((state,), reminders)


def test_travel_moves_the_clock_only_for_its_block():
    with travel(days(1)), travel(days(1)):
        ahead = sql.now()
    assert days(1.9) < ahead - sql.now() <= days(2)


def test_a_first_autosave_that_moves_meets_a_deadline_that_has_passed(alice):
    class Proceed(motive.Command): ...

    class Call(motive.Chart):
        name = "closed-call"
        transitions = [after(lambda step: step.now - timedelta(days=1), "Closed")]

        class Intro(motive.State):
            transitions = [on(Proceed, "Details")]

        class Details(motive.State): ...

        class Closed(motive.Final): ...

    with refused("draft-committed"):
        services.autosave(Call, 1, actor=alice, state="Details")


@pytest.mark.parametrize(("delay", "state"), [(timedelta.max, "Open"), (timedelta.min, "Over")])
def test_the_longest_delays_mean_never_and_at_once(delay, state):
    chart = waiting_for(after(delay, "Over"))
    services.start(chart, 1, actor=SYSTEM)
    drain()
    assert services.load(chart, 1, actor=SYSTEM).state == (state,)
