"""Events that one instance tells another."""

import pytest
from django.db import transaction

import motive_django as motive
from motive_django import SYSTEM, Actor, Ref, on, services
from motive_django.chart import registry
from motive_django.models import Failure, Instance, Message, OutboxIntent
from motive_django.services import ops
from motive_django.services.step import telling
from motive_django.testing import Crash, crash_at, drain, seed
from tests.app.charts.families import Heard, Radio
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
    run_as,
    start,
    state,
)  # fmt: skip
from tests.support.locks import held_by_the_host
from tests.support.refusals import refused

pytestmark = pytest.mark.django_db


def speaker(to, event=lambda step: Heard(text=step.event.text), version=1):
    return deploy(version, name="speaker", A=state(HEAR, on(Radio).tell(to, event)))


def listeners(count=1):
    chart = deploy(A=state(HEAR))
    return [start(chart, id=id) for id in range(count)]


def say(ref, *texts):
    fire(ref, *(Radio(text=text) for text in texts))


@pytest.mark.parametrize("form", [list, iter, lambda refs: dict(enumerate(refs)), lambda refs: [*refs, None, *refs]])
def test_each_of_several_receivers_hears_it_once_as_from_the_system(form):
    refs, boss = listeners(2), Actor("boss")
    services.start(chart := speaker(lambda step: form(refs)), 1, actor=boss)
    services.advance(chart, 1, Radio(text="hello"), actor=boss)
    assert [lines(ref) for ref in refs] == [["hello"]] * 2
    assert row(refs[0]).diary.get(position=2).actor == SYSTEM.key


@pytest.mark.parametrize(
    "chart", [lambda: speaker(lambda step: None), lambda: speaker(lambda s: s.ref, lambda s: None)]
)
def test_no_receiver_or_no_event_tells_nothing(chart):
    say(start(chart()), "hello")
    assert not OutboxIntent.objects.exists()


def test_an_instance_can_tell_itself():
    say(ref := start(speaker(lambda step: step.ref)), "hello")
    assert lines(ref) == ["hello"]


@pytest.mark.parametrize("to", [lambda step: str(step.ref), lambda step: Ref("a,b"), lambda step: 7])
def test_a_receiver_that_is_no_ref_is_the_charts_mistake(to):
    with refused("internal-error"):
        say(start(speaker(to)), "hello")


def test_a_step_that_is_rolled_back_tells_nothing():
    ref = start(speaker(lambda step: step.ref))
    with transaction.atomic():
        say(ref, "hello")
        transaction.set_rollback(True)
    assert lines(ref) == []


def test_the_order_holds_for_each_pair_across_batches(monkeypatch):
    monkeypatch.setattr(telling, "ROWS", 7)
    refs, chart = listeners(2), speaker(lambda step: refs)
    senders = {name: start(chart, id=name) for name in "xy"}
    for number in range(10):
        for name, sender in senders.items():
            say(sender, f"{name}{number}")
    for heard in map(lines, refs):
        assert sorted(heard, key=lambda line: line[0]) == [f"{name}{n}" for name in "xy" for n in range(10)]


@pytest.mark.parametrize("missing", ["0" * 32, "null"])
def test_a_missing_receiver_leaves_the_sender_a_record_that_waits(missing):
    say(ref := start(speaker(lambda step: Ref(missing))), "hello")
    drain()
    record = Failure.objects.get(kind="undelivered", ref=ref, open=True)
    assert "hello" in record.content and not OutboxIntent.objects.exists()


def test_an_event_that_the_receiver_does_not_know_waits_in_a_record_and_can_be_retried_after_a_deploy():
    (ref,) = listeners()
    say(start(speaker(lambda step: ref, lambda step: Declined())), "")
    assert lines(ref) == [] and records(ref=ref, open=True) == ["dropped"] and not row(ref).quarantined
    deploy(A=state(logs(on(Declined), "known")))
    ops.retry(ref, **OPERATOR)
    assert lines(ref) == ["known"] and not records(open=True)


def test_an_event_that_only_has_the_name_of_one_of_the_receivers_does_not_quarantine_it():
    class Namesake(motive.Event):
        name = Heard.stored_name

    (ref,) = listeners()
    say(start(speaker(lambda step: ref, lambda step: Namesake())), "")
    assert lines(ref) == [] and records(ref=ref, open=True) == ["dropped"] and not row(ref).quarantined


def test_a_paused_receiver_gets_its_events_when_it_is_resumed():
    (ref,) = listeners()
    ops.pause(ref, **OPERATOR)
    say(start(speaker(lambda step: ref)), "one", "two")
    assert lines(ref) == [] and not OutboxIntent.objects.exists()
    ops.resume(ref, **OPERATOR)
    assert lines(ref) == ["one", "two"]


def test_an_erased_sender_leaves_a_record_of_what_it_had_not_told():
    (ref,) = listeners()
    say(sender := start(speaker(lambda step: ref)), "secret")
    ops.erase(sender, **OPERATOR)
    assert lines(ref) == [] and Failure.objects.get(kind="abandoned", open=True).content is None


@pytest.mark.parametrize("point", ["after_lock", "before_write", "before_commit", "after_commit"])
def test_a_crash_at_any_boundary_of_a_move_delivers_once(point):
    (ref,) = listeners()
    say(start(speaker(lambda step: ref)), "hello")
    with crash_at(point), pytest.raises(Crash):
        telling.move([ref])
    assert lines(ref) == ["hello"]


def test_a_worker_that_is_older_than_the_sender_leaves_its_events_and_those_behind_them():
    (ref,) = listeners()
    old, new = speaker(lambda step: ref), speaker(lambda step: ref, version=2)
    sender = start(run_as(old))
    say(sender, "one"), run_as(new), say(sender, "two")
    seed(run_as(old), 1, actor=SYSTEM)  # a rollback
    say(sender, "three")
    assert lines(ref) == ["one"]
    run_as(new)
    assert lines(ref) == ["one", "two", "three"]


def test_a_worker_that_is_older_than_the_receiver_leaves_the_event_to_one_that_can_judge_it():
    old, new = deploy(A=state(HEAR)), deploy(2, A=state(on(Go)))
    ref = start(new)
    say(start(speaker(lambda step: ref)), "hello")
    run_as(old), drain(), run_as(new), drain()
    assert records(ref=ref, open=True) == ["dropped"] and not row(ref).quarantined


def test_a_worker_that_lacks_the_receivers_chart_still_moves_the_event():
    (ref,) = listeners()
    say(start(speaker(lambda step: ref)), "hello")
    chart = registry.charts.pop("fleet")
    drain()
    assert Message.objects.count() == 1
    run_as(chart)
    assert lines(ref) == ["hello"]


@pytest.mark.postgres
@pytest.mark.django_db(transaction=True)
def test_a_locked_receiver_holds_up_neither_the_sender_nor_others_and_a_locked_sender_nobody():
    busy, free = refs = listeners(2)
    sender = start(speaker(lambda step: refs))
    with held_by_the_host(lambda: Instance.objects.select_for_update().get(ref=busy)):
        say(sender, "one", "two")
        assert (lines(busy), lines(free)) == ([], ["one", "two"])
    with held_by_the_host(lambda: Instance.objects.select_for_update().get(ref=sender)):
        assert lines(busy) == ["one", "two"] and not records()
