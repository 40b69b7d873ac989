"""Children, told events and assignees in folds that have no database."""

import pytest
from django.contrib.auth.models import User

import motive_django as motive
from motive_django import Actor, Ref, on
from tests.app.charts.families import Convoy, Depart, Disband, Heard, Log, Radio, Recall, Truck, TurnBack
from tests.support.refusals import refused

pytestmark = pytest.mark.once


def test_a_fold_shows_the_children_that_it_starts():
    away = motive.fold(Convoy, motive.begin(Convoy, {"plates": ["a"]}).snapshot, Depart())
    assert [(child.chart, child.key, child.context) for child in away.children] == [("truck", "a", {"tons": 1})]
    snapshot, intents = away
    assert (snapshot.state, intents, away.told) == (("Rolling",), [], [])


@pytest.mark.parametrize("command", [Recall(), Disband()])
def test_a_fold_tells_and_cancels_the_children_that_it_is_given(command):
    away = motive.begin(Convoy, state="Away")
    assert not away.children
    assert motive.fold(Convoy, away.snapshot, command, children={"a": Ref("one")}).told == [("one", TurnBack())]


def test_a_child_tells_the_parent_that_it_is_given_or_nobody():
    truck = motive.begin(Truck).snapshot
    assert motive.fold(Truck, truck, Radio(text="hi"), parent=Ref("boss")).told == [("boss", Heard(text="hi"))]
    assert not motive.fold(Truck, truck, Radio(text="hi")).told


def test_a_chart_can_tell_its_parent_and_itself_as_it_begins():
    class Eager(motive.Chart):
        name = "eager"

        class Awake(motive.State):
            entry = [motive.tell(lambda step: [step.parent, step.ref], lambda step: TurnBack())]

    begun = motive.begin(Eager, parent=Ref("boss"))
    assert begun.told == [("boss", TurnBack()), (begun.snapshot.ref, TurnBack())]


def test_a_fold_refuses_too_many_children():
    with refused("too-large"):
        motive.fold(Convoy, motive.begin(Convoy, {"plates": [*map(str, range(10_001))]}).snapshot, Depart())


@pytest.mark.parametrize("person", [lambda name: Actor(name), lambda name: User(pk=len(name))], ids=["actor", "user"])
def test_assigned_asks_the_assignees_of_a_state_that_was_not_walked_to(person):
    class Review(motive.Chart[Log]):
        name = "review"
        shared = True

        class Draft(motive.State): ...

        class Waiting(motive.State):
            transitions = [on(Depart, "Draft").allow(motive.assigned)]

            def assignees(step):
                return [person(name) for name in step.context.plates]

    waiting = motive.begin(Review, {"plates": ["ann"]}, state="Waiting").snapshot
    assert motive.fold(Review, waiting, Depart(), actor=person("ann")).snapshot.state == ("Draft",)
    with refused("forbidden"):
        motive.fold(Review, waiting, Depart(), actor=person("bo"))
