"""Charts with no database."""

import pickle
from datetime import UTC, datetime
from functools import cached_property
from traceback import format_exception_only

import pydantic
import pytest

import motive_django as motive
from motive_django import SYSTEM, Actor, Final, History, Parallel, State, always, on
from motive_django.chart.compiler import machine_of
from motive_django.chart.compiler.machine import CACHED
from tests.support.refusals import refused

pytestmark = pytest.mark.once


class Go(motive.Command):
    tags: list[str] = []


class Back(motive.Command): ...


class Leave(motive.Command): ...


class Said(motive.Intent):
    what: object


class Nested(motive.Context):
    count: int = 0
    rows: list[dict[str, list[int]]] = [{"a": [1]}]
    seen: set[int] = {1}


class Flat(motive.Context):
    count: int = 0

    @cached_property
    def double(self):
        return self.count * 2


def looping(*transitions, context=Nested, **body):
    class Base(motive.Chart[context]): ...

    return type("Loop", (Base,), {"name": "loop", "Only": type("Only", (State,), body | {"transitions": transitions})})


def fold(chart, event, **more):
    return motive.fold(chart, motive.begin(chart).snapshot, event, **more)


def vandalise(context):
    object.__setattr__(context, "count", 99)
    if isinstance(context, Nested):
        context.rows[0]["a"].append(2)
        context.seen.clear()


@pytest.mark.parametrize("context", [Nested, Flat])
@pytest.mark.parametrize("method", ["when", "allow", "validate", "assign", "emit", "raise_event"])
@pytest.mark.parametrize("fields", [{}, {"count": 0}], ids=["defaults", "set"])
def test_mutating_what_a_function_is_given_changes_nothing(method, context, fields):
    def vandal(step):
        vandalise(step.context)
        step.event.tags.append("x")
        return True if method in ("when", "allow") else None

    transition = getattr(on(Go), method)(vandal).emit(lambda step: Said(what=(step.context, step.event)))
    chart = looping(transition, context=context, invariants=[vandalise])
    before, event = motive.begin(chart, fields).snapshot, Go()
    after, intents = motive.fold(chart, before, event, actor=Actor("clerk"))
    assert before.context == after.context == context()
    assert intents[0].what == (context(), Go()) and event == Go()


def test_a_cached_property_that_a_guard_read_is_not_taken_for_a_field():
    chart = looping(on(Go).when(lambda step: step.context.double == 0).assign(lambda step: {"count": 2}), context=Flat)
    assert fold(chart, Go()).snapshot.context.double == 4


def test_a_cached_property_that_the_caller_read_is_not_taken_for_a_field():
    chart = looping(on(Go).assign(lambda step: {"count": step.context.double + 1}), context=Flat)
    before = motive.begin(chart, {"count": 2}).snapshot
    assert before.context.double == 4
    assert motive.fold(chart, before, Go()).snapshot.context.double == 10


def test_reading_the_context_runs_no_validator_and_marks_no_field_as_set():
    checked = []

    class Checked(Flat):
        @pydantic.model_validator(mode="after")
        def note(self):
            checked.append(self)
            return self

    reading = on(Go).emit(lambda step: Said(what=step.context.model_dump(exclude_unset=True)))
    for context, fields in ((Flat, {}), (Checked, {"count": 1})):
        chart = looping(reading, context=context)
        before = motive.begin(chart, fields).snapshot
        checked.clear()
        assert motive.fold(chart, before, Go()).intents[0].what == fields and not checked


def test_actions_run_in_order_and_see_the_assigns_before_them():
    say = lambda step: Said(what=step.context.count)
    chart = looping(on(Go).emit(say).assign(lambda step: {"count": 1}).emit(lambda step: [say(step)] * 2))
    assert [intent.what for intent in fold(chart, Go()).intents] == [0, 1, 1]


def test_a_fold_sees_the_time_the_actor_and_the_receipt_that_it_is_given():
    chart = looping(on(Go).effect(print).emit(lambda step: Said(what=(step.now, step.actor, step.receipt))))
    facts = {"now": datetime(2030, 1, 1, tzinfo=UTC), "actor": Actor("clerk"), "receipt": "paid"}
    assert fold(chart, Go(), **facts).intents[0].what == tuple(facts.values())
    with refused("effect-bound"):
        fold(chart, Go())


@pytest.mark.parametrize(
    ("transitions", "code"),
    [
        ([on(Back)], "no-transition"),
        ([on(Go).when(lambda step: False)], "guard-failed"),
        ([on(Go).when(lambda step: 1 / 0)], "internal-error"),
        ([on(Go).when(lambda step: step.is_in("Nowhere"))], "internal-error"),
        ([on(Go).emit(lambda step: Back())], "internal-error"),
        ([on(Go).raise_event(lambda step: Back)], "internal-error"),
        ([on(Go).assign(lambda step: {"count": "many"})], "internal-error"),
        ([on(Go).assign(lambda step: {"cuont": 1})], "internal-error"),
        ([on(Go).raise_event(lambda step: Go())], "internal-error"),
    ],
)
def test_a_refused_fold_has_the_code_of_its_cause(transitions, code):
    with refused(code):
        fold(looping(*transitions), Go())


def test_a_macrostep_takes_a_thousand_microsteps_and_no_more():
    chart = looping(always().when(lambda step: step.context.count).assign(lambda s: {"count": s.context.count - 1}))
    assert motive.begin(chart, {"count": 999}).snapshot.context.count == 0
    with refused("internal-error"):
        motive.begin(chart, {"count": 1000})


def test_history_from_inside_its_parent_recalls_the_last_visit_and_leaves_the_parent_active():
    class Wizard(motive.Chart):
        name = "wizard"

        class Open(State):
            entry = [motive.emit(lambda step: Said(what="opened"))]
            transitions = [on(Leave, "Away")]

            class One(State):
                transitions = [on(Go, "Two")]

            class Two(State):
                transitions = [on(Go, "Three"), on(Back, "Last")]

            class Three(State):
                transitions = [on(Back, "Last")]

            class Last(History): ...

        class Away(State):
            transitions = [on(Back, "Last")]

    snapshot, visited = motive.begin(Wizard).snapshot, []
    for event in (Go, Back, Go, Leave, Back, Go, Back):
        snapshot, intents = motive.fold(Wizard, snapshot, event())
        visited.append(snapshot.state[0] + "!" * len(intents))
    assert visited == ["Two", "One", "Two", "Away", "Two!", "Three", "Two"]


def test_a_finished_instance_takes_no_event():
    class Short(motive.Chart):
        name = "short"
        transitions = [on(Go, "End")]

        class Begun(State): ...

        class End(Final): ...

    snapshot = fold(Short, Go()).snapshot
    assert snapshot.done
    with refused("no-transition"):
        motive.fold(Short, snapshot, Go())


def test_the_caches_of_a_chart_with_many_configurations_stay_bounded():
    flips = [type(f"Flip{n}", (motive.Event,), {"__module__": __name__}) for n in range(12)]
    regions = {}
    for n, flip in enumerate(flips):
        pair = {f"{a}{n}": type("Side", (State,), {"transitions": [on(flip, f"{b}{n}")]}) for a, b in ("ab", "ba")}
        regions[f"R{n}"] = type("Region", (State,), pair)
    chart = type("Wide", (motive.Chart,), {"name": "wide", "All": type("All", (Parallel,), regions)})
    snapshot, seen = motive.begin(chart).snapshot, set()
    for count in range(1, CACHED + 100):  # a Gray code, so that each configuration is new
        snapshot = motive.fold(chart, snapshot, flips[(count & -count).bit_length() - 1]()).snapshot
        seen.add(snapshot.state)
    machine = machine_of(chart)
    assert len(seen) > machine.config.cache_info().currsize == machine.plan.cache_info().currsize == CACHED


def test_a_stored_name_is_the_class_name_unless_one_is_declared():
    class Renamed(motive.Event):
        name = "order.renamed"

    class Heir(Renamed): ...

    class Christened(motive.Command, name="named"):
        name: str = "unnamed"

    assert [kind.stored_name for kind in (Renamed, Heir, Christened)] == ["order.renamed", "Heir", "named"]
    assert Christened(name="x").model_dump() == {"name": "x"}


@pytest.mark.parametrize("key", ["system:", "user:7", "group:1", "key:user:7"])
def test_no_key_names_system_a_user_or_a_group(key):
    assert Actor(key).key != key and Actor(key) != SYSTEM and Actor(key).user is None
    assert pickle.loads(pickle.dumps((Actor(key), SYSTEM))) == (Actor(key), SYSTEM)


def test_charts_fold_without_django(processes):
    script = """
import sys, motive_django as motive
class Tiny(motive.Chart):
    name = "tiny"
    class Only(motive.State): ...
assert motive.begin(Tiny).snapshot.state == ("Only",)
assert not {"django", "celery"} & sys.modules.keys()
"""
    processes.python("-c", script).wait()


def test_a_typo_in_a_guard_shows_in_the_refusals_traceback_but_not_in_its_text():
    with refused("internal-error") as caught:
        fold(looping(on(Go).when(lambda step: step.context.cuont)), Go())
    assert "cuont" in "".join(format_exception_only(caught.value)) and "cuont" not in str(caught.value)
