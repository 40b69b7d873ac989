"""Entering, leaving and repairing a state with children, and what can become of a child's news."""

import pytest

import motive_django as motive
from motive_django import SYSTEM, Actor, always, on, services, tell
from motive_django.models import Child, Instance, Message, OutboxIntent
from motive_django.services import ops
from motive_django.testing import drain
from tests.app.charts.families import AllIn, Heard, Radio, TruckDone, TurnBack
from tests.services.families.kit import (
    COUNT,
    HEAR,
    JOIN,
    OPERATOR,
    Back,
    Declined,
    Go,
    arrive,
    children,
    deploy,
    fire,
    lines,
    load,
    logs,
    records,
    row,
    start,
    state,
    states,
    trucks,
    use_up_attempts,
)  # fmt: skip
from tests.support.refusals import refused

pytestmark = pytest.mark.django_db
TURN_BACK = tell(lambda step: step.children, lambda step: TurnBack())


def fleet(*more, **options):
    return deploy(Away=state(*more, COUNT, JOIN, on(Back, "Home"), children=trucks(**options)), Home=state())


def test_a_state_that_is_entered_and_left_in_one_step_starts_and_tells_nobody():
    ref = start(deploy(A=state(always("B"), JOIN, children=trucks(), entry=[TURN_BACK]), B=state()), "a")
    assert Instance.objects.count() == 1 and not (OutboxIntent.objects.exists() or Message.objects.exists())
    assert load(ref).state == ("B",)


def test_an_entry_action_can_tell_the_children_that_its_step_starts():
    ref = start(deploy(A=state(COUNT, JOIN, children=trucks(), entry=[TURN_BACK])), "a", "b")
    assert sorted(lines(ref)) == ["a Returned", "all", "b Returned"]


def test_each_sees_the_event_that_entered_its_state_and_the_context_that_the_step_leaves():
    each = trucks(each=lambda step: {f"{step.event.text} {step.context.lines[0]}": None})
    chart = deploy(A=state(on(Radio, "B")), B=state(JOIN, children=each, X=state(logs(always("Y"), "last")), Y=state()))
    fire(ref := start(chart), Radio(text="first"))
    assert [child.key for child in services.children(chart, ref, actor=SYSTEM)] == ["first last"]


def test_a_transition_to_the_same_state_cancels_the_children_and_starts_new_ones():
    fire(ref := start(fleet(on(Go, "Away")), "a"), Go())
    assert states(ref) == ["Returned", "Driving"] and lines(ref) == []


def test_parallel_regions_count_and_cancel_their_own_children():
    class RightIn(motive.Event): ...

    left = state(L=state(JOIN, on(Back, "Idle"), children=trucks()), Idle=state())
    right = state(logs(on(RightIn), "right"), children=trucks(each=lambda step: {"r": None}, all_done=RightIn))
    ref = start(deploy(Both=state(COUNT, base=motive.Parallel, Left=left, Right=right)), "a", "b")
    a, _, r = children(ref)
    arrive(a), drain(), fire(ref, Back())
    assert states(ref) == ["Arrived", "Returned", "Driving"]
    arrive(r)
    assert lines(ref) == ["a Arrived", "r Arrived", "right"]


def test_step_children_refuses_two_children_with_one_key():
    regions = {"Left": state(children=trucks()), "Right": state(children=trucks())}
    both = state(JOIN, on(Go).tell(TURN_BACK.to, TURN_BACK.fn), base=motive.Parallel, **regions)
    ref = start(deploy(Both=both), "a")
    with refused("internal-error") as caught:
        fire(ref, Go())
    assert 'Two children have the key "a"' in str(caught.value.__cause__)


def test_with_no_cancel_the_children_go_on_alone_and_can_still_tell_their_parent():
    chart = deploy(A=state(on(Back, "B"), children=trucks(cancel=None)), B=state(), transitions=[HEAR, COUNT, JOIN])
    fire(ref := start(chart, "a"), Back())
    assert states(ref) == ["Driving"]
    fire(*children(ref), Radio(text="near")), arrive(*children(ref))
    assert lines(ref) == ["near"] and not records()


def test_the_children_of_the_chart_itself_are_cancelled_when_it_finishes():
    chart = deploy(children=trucks(), A=state(JOIN, on(Go, "End")), End=state(base=motive.Final))
    fire(ref := start(chart, "a"), Go())
    assert load(ref).done and states(ref) == ["Returned"] and not records()
    ops.purge(ref, **OPERATOR)


def test_a_child_that_is_finished_as_it_starts_is_counted():
    brief = deploy(name="brief", Over=state(base=motive.Final))
    assert lines(start(fleet(chart=brief, cancel=None), "a")) == ["a Over", "all"]


@pytest.mark.parametrize("given", [["a"], {"": None}, {1: None, "1": None}, {"a": 5}, {"a": {"tons": "many"}}])
def test_a_mistake_in_each_is_the_charts_and_writes_nothing(given):
    with refused("internal-error"):
        start(fleet(each=lambda step: given))
    assert not (Instance.objects.exists() or Child.objects.exists())


@pytest.mark.parametrize("done", [None, lambda key, child: None])
def test_news_that_gives_no_event_is_counted_without_a_step(done):
    arrive(*children(ref := start(fleet(done=done), "a", "b")))
    assert lines(ref) == ["all"] and load(ref).position == 2 and not records()


def test_news_that_is_dropped_is_counted():
    chart = deploy(A=state(on(TruckDone).when(lambda step: False), JOIN, children=trucks()))
    arrive(*children(ref := start(chart, "a", "b")))
    assert lines(ref) == ["all"] and records() == ["dropped"] * 2


@pytest.mark.parametrize("done", [lambda key, child: 1 / 0, lambda key, child: "done", lambda key, child: Go()])
def test_a_done_that_fails_parks_the_parent_and_skipping_the_news_counts_it(done):
    arrive(*children(ref := start(fleet(done=done), "a")))
    use_up_attempts()
    assert row(ref).parked == "message"
    ops.skip(ref, **OPERATOR)
    assert lines(ref) == ["all"]


def test_news_cannot_be_skipped_on_its_way():
    arrive(*(refs := children(ref := start(fleet(), "a"))))
    with refused("conflict"):
        ops.skip(refs[0], intent=OutboxIntent.objects.get().key, **OPERATOR)
    assert lines(ref) == ["a Arrived", "all"]


def deferring_news():
    inner = {"Busy": state(on(Go, "Ready"), defer=[TruckDone]), "Ready": state(COUNT)}
    return deploy(Away=state(JOIN, on(Back, "Home"), children=trucks(), **inner), Home=state())


def test_news_that_is_deferred_is_counted_only_when_it_is_applied():
    arrive(*children(ref := start(deferring_news(), "a", "b")))
    assert lines(ref) == []
    fire(ref, Go())
    assert lines(ref) == ["a Arrived", "b Arrived", "all"]


def test_deferred_news_is_stale_once_its_state_is_left():
    arrive(*children(ref := start(deferring_news(), "a", "b"))), drain()
    fire(ref, Back())
    assert lines(ref) == [] and not (Message.objects.exists() or records())


def test_all_done_can_be_deferred():
    away = state(COUNT, children=trucks(), Busy=state(on(Go, "Ready"), defer=[AllIn]), Ready=state(JOIN))
    ref = start(deploy(Away=away))
    assert lines(ref) == []
    fire(ref, Go())
    assert lines(ref) == ["all"]


def test_all_done_is_cancelled_if_the_last_news_leaves_the_state_or_enters_it_again():
    arrive(*children(ref := start(fleet(on(TruckDone, "Away")), "a")))
    assert lines(ref) == [] and states(ref) == ["Arrived", "Driving"] and not records()


def test_news_can_have_an_effect_whose_step_or_failure_comes_before_all_done():
    def pay(call):
        if call.event.plate == "b":
            raise motive.EffectDeclined("No funds.")
        return "paid"

    paying = logs(on(TruckDone).effect(pay, failed=Declined), lambda event: f"{event.plate} paid")
    arrive(*children(ref := start(fleet(paying, logs(on(Declined), lambda event: event.reason)), "a", "b")))
    assert lines(ref) == ["a paid", "No funds.", "all"]


def test_a_child_that_vanishes_after_its_news_has_arrived_parks_its_parent():
    a, b = children(ref := start(fleet(), "a", "b"))
    ops.pause(ref, **OPERATOR), arrive(a, b), drain()
    ops.erase(a, **OPERATOR), ops.resume(ref, **OPERATOR), drain()
    assert row(ref).parked == "child"
    ops.resume(ref, **OPERATOR)
    assert lines(ref) == ["b Arrived", "all"]


def test_a_repair_out_of_the_state_cancels_its_children_and_one_into_it_starts_them():
    ref = start(fleet(), "a")
    ops.repair(ref, state="Away", context={"plates": ["b"]}, **OPERATOR)
    assert states(ref) == ["Driving"]
    ops.repair(ref, state="Home", **OPERATOR), ops.repair(ref, state="Away", **OPERATOR)
    assert states(ref) == ["Returned", "Driving"]
    arrive(children(ref)[1])
    assert lines(ref) == ["b Arrived", "all"]


def test_a_child_that_is_repaired_into_a_final_state_is_counted_unless_it_is_reopened_first():
    (child,) = children(ref := start(fleet(), "a"))
    ops.repair(child, state="Lost", **OPERATOR), ops.repair(child, state="Driving", **OPERATOR)
    assert lines(ref) == []
    ops.repair(child, state="Returned", **OPERATOR)
    assert lines(ref) == ["a Returned", "all"]
    ops.repair(child, state="Driving", **OPERATOR), arrive(child)
    assert lines(ref) == ["a Returned", "all"]


def test_only_those_who_see_the_parent_can_list_its_children_and_they_can_page():
    chart = fleet()
    ref = start(chart, *"abc")
    first = services.children(chart, ref, actor=SYSTEM, limit=2)
    assert [child.key for child in first + services.children(chart, ref, actor=SYSTEM, after=first[1].number)] == [
        *"abc"
    ]
    with refused("not-found"):
        services.children(chart, ref, actor=Actor("stranger"))


def test_a_child_can_tell_its_parent_as_it_starts():
    eager = deploy(name="eager", A=state(entry=[tell(lambda step: step.parent, lambda step: Heard(text="here"))]))
    assert lines(start(fleet(HEAR, chart=eager, cancel=None), *"abcdef")) == ["here"] * 6
