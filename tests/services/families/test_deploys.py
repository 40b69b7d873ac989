"""Children, deferred events, new timers and open claims, across a new version of their chart."""

from io import StringIO

import pytest
from django.core.management import call_command

import motive_django as motive
from motive_django import SYSTEM, Actor, Refused, after, on, services
from motive_django.chart import registry
from motive_django.models import Child, EffectClaim, Message
from motive_django.services import ops
from motive_django.testing import Crash, crash_at, drain, fast_forward, travel
from tests.app.charts.families import AllIn, Heard, TurnBack
from tests.services.families.kit import (
    COUNT,
    DAY,
    HEAR,
    JOIN,
    OPERATOR,
    Back,
    Declined,
    Go,
    arrive,
    chart_of,
    children,
    deploy,
    fire,
    lines,
    load,
    logs,
    queue,
    records,
    row,
    run_as,
    start,
    state,
    states,
    trucks,
)  # fmt: skip

pytestmark = pytest.mark.django_db


def run(command):
    call_command(command, stdout=(out := StringIO()), stderr=out)
    return out.getvalue()


def away(**more):
    recall = on(Go).tell(lambda step: step.children, lambda step: TurnBack())
    return state(COUNT, JOIN, recall, on(Back, "Home"), children=trucks(), **more)


def rename_away():
    return deploy(2, renames={"Away": "Out"}, Out=away(), Home=state())


@pytest.mark.parametrize("plates", ["ab", ""])
@pytest.mark.parametrize("finished", [False, True])
def test_a_renamed_state_keeps_its_children_and_its_all_done(plates, finished):
    ref = start(deploy(Away=away(), Home=state()), *plates)
    if finished:
        arrive(*children(ref))
    rename_away()
    if not finished:
        run("motive_upgrade"), arrive(*children(ref))
    assert lines(ref) == [*(f"{plate} Arrived" for plate in plates), "all"] and not records()


@pytest.mark.parametrize("command", [Back(), Go()], ids=["cancel", "step.children"])
def test_the_step_that_stores_a_rename_finds_the_children(command):
    ref = start(deploy(Away=away(), Home=state()), "a")
    rename_away()
    fire(ref, command)
    assert states(ref) == ["Returned"]


def test_the_commands_of_a_renamed_state_see_its_children_and_its_assignees_before_the_upgrade_is_stored():
    def waiting():
        going = on(Go).allow(motive.assigned).when(lambda step: step.children)
        return state(JOIN, going, children=trucks(), assignees=lambda step: clerk)

    clerk = Actor("clerk")
    ref = start(deploy(Away=waiting(), shared=True), "a")
    chart = deploy(2, renames={"Away": "Out"}, Out=waiting(), shared=True)
    assert [option.enabled for option in services.commands(chart, ref, actor=clerk)] == [True]
    assert services.advance(chart, ref, Go(), actor=clerk).state == ("Out",)


def test_a_renamed_outer_state_is_known_by_its_children():
    ref = start(deploy(Away=away(Inner=state()), Home=state()), "a")
    deploy(2, Out=away(Inner=state()), Home=state())
    arrive(*children(ref))
    assert lines(ref) == ["a Arrived", "all"]


def test_the_children_of_a_removed_state_go_on_alone_and_the_check_warns_of_it():
    ref = start(deploy(Away=away(), Home=state()), "a")
    deploy(2, renames={"Away": "Home"}, Home=state())
    assert "lets any children go on alone" in run("motive_check")
    run("motive_upgrade")
    assert states(ref) == ["Driving"] and records() == ["stale"]
    arrive(*children(ref))
    assert lines(ref) == [] and not Message.objects.exists()


def test_a_state_that_no_longer_spawns_stops_waiting_even_if_it_has_other_rows():
    ref = start(deploy(Away=state(JOIN, after(DAY), children=trucks())), "a")
    deploy(2, Away=state(after(DAY)))
    run("motive_upgrade"), ops.erase(*children(ref), **OPERATOR), drain()
    assert not row(ref).parked and not Child.objects.exists()


def test_a_child_that_an_upgrade_finishes_is_counted():
    deploy(name="leg", A=state())
    ref = start(deploy(Away=state(COUNT, JOIN, children=trucks("leg", cancel=None))), "a")
    deploy(2, name="leg", renames={"A": "End"}, End=state(base=motive.Final))
    run("motive_upgrade")
    assert lines(ref) == ["a End", "all"]


def test_news_of_a_newer_child_waits_for_a_newer_worker():
    old, new = (deploy(v, name="leg", A=state(on(Go, "End")), End=state(base=motive.Final)) for v in (1, 2))
    ref = start(deploy(Away=state(COUNT, JOIN, children=trucks("leg", cancel=None))), "a")
    ops.pause(ref, **OPERATOR), fire(*children(ref), Go()), drain(), ops.resume(ref, **OPERATOR)
    run_as(old)
    with fast_forward(DAY):
        assert lines(ref) == [] and services.status(chart_of(ref), ref, actor=SYSTEM) == "running"
    assert records() == ["parked", "pause", "resume"]
    run_as(new)
    assert lines(ref) == ["a End", "all"]


def old_and_new(**states):
    return [deploy(version, name="sender", **states) for version in (1, 2)]


@pytest.mark.parametrize("sender_is", ["newer", "unknown"])
def test_an_event_that_a_worker_is_too_old_to_read_holds_back_the_timer_that_it_came_before(sender_is):
    charges = []
    charging = after(DAY, "Paid").effect(lambda call: charges.append(call) or "paid", failed=Declined)
    pledge = deploy(Open=state(charging, on(TurnBack, "Void"), on(Declined), on(Go)), Paid=state(), Void=state())
    ref = start(pledge)
    old, new = old_and_new(A=state(on(Go).tell(lambda step: ref, lambda step: TurnBack())))
    fire(start(new), Go())
    run_as(old) if sender_is == "newer" else registry.charts.pop(new.name)
    with travel(2 * DAY):
        drain()
        with pytest.raises(Refused, match="version-mismatch"):
            fire(ref, Go())
        run_as(new), drain()
    assert (load(ref).state, charges, records(kind="message-failed")) == (("Void",), [], [])


def test_an_event_that_a_worker_is_too_old_to_read_holds_back_no_earlier_timer():
    ref = start(deploy(Open=state(after(DAY, "Late"), HEAR), Late=state(HEAR)))
    old, new = old_and_new(A=state(on(Go).tell(lambda step: ref, lambda step: Heard(text="hello"))))
    with travel(2 * DAY):
        fire(start(new), Go()), run_as(old), drain()
    assert load(ref).state == ("Late",)


def test_a_newer_child_that_finished_in_time_meets_the_deadline_of_its_parent():
    old, new = old_and_new(A=state(on(Go, "End")), End=state(base=motive.Final))
    waiting = state(COUNT, on(AllIn, "Met"), after(DAY, "Missed"), children=trucks("sender", cancel=None))
    ref = start(deploy(Open=waiting, Met=state(), Missed=state()), "a")
    fire(*children(ref), Go())
    with travel(2 * DAY):
        run_as(old), drain(), run_as(new), drain()
    assert load(ref).state == ("Met",)


def test_a_draft_does_not_expire_while_an_event_that_a_worker_is_too_old_to_read_is_on_its_way():
    ref = start(deploy(Open=state(HEAR), ttl=DAY))
    old, new = old_and_new(A=state(on(Go).tell(lambda step: ref, lambda step: Heard(text="hello"))))
    fire(start(new), Go())
    with travel(2 * DAY):
        run_as(old), drain(), run_as(new)
        assert lines(ref) == ["hello"]


WAYS_TO_STORE = {
    "motive_upgrade": lambda chart, ref: run("motive_upgrade"),
    "advance": lambda chart, ref: fire(ref, Go()),
    "send": lambda chart, ref: services.send(chart, ref, Back(), actor=SYSTEM),
    "autosave": lambda chart, ref: services.autosave(
        chart, ref, actor=SYSTEM, context={"plates": [row(ref).token]}, token=row(ref).token
    ),
    "message": lambda chart, ref: (queue(ref, Go()), drain()),
    "repair": lambda chart, ref: ops.repair(ref, state="New", **OPERATOR),
}
STAYING = [on(Go), on(Back).effect(lambda call: "paid")]


@pytest.mark.parametrize("way", WAYS_TO_STORE)
def test_deferred_events_are_offered_when_an_upgrade_is_stored(way):
    ref = start(deploy(Old=state(defer=[Heard]), Later=state(HEAR)))
    queue(ref, Heard(text="one")), queue(ref, Heard(text="two")), drain()
    WAYS_TO_STORE[way](deploy(2, renames={"Old": "New"}, New=state(HEAR, *STAYING, editable=["plates"])), ref)
    assert lines(ref) == ["one", "two"]


def test_a_renamed_state_goes_on_deferring():
    ref = start(deploy(Old=state(defer=[Heard]), Later=state(HEAR)))
    queue(ref, Heard(text="one")), drain()
    deploy(2, renames={"Old": "New"}, New=state(on(Go, "Later"), defer=[Heard]), Later=state(HEAR))
    run("motive_upgrade")
    assert lines(ref) == [] and not records()
    fire(ref, Go())
    assert lines(ref) == ["one"]


def with_new_timer(version=2, renames=None):
    timers = logs(after(2 * DAY, since=2), "new"), logs(after(10 * DAY), "old")
    return deploy(version, renames=renames or {"Old": "New"}, New=state(*timers, *STAYING, editable=["plates"]))


@pytest.mark.parametrize("way", WAYS_TO_STORE)
def test_a_new_timer_is_set_once_and_counts_from_when_the_upgrade_is_stored(way):
    ref = start(deploy(Old=state(logs(after(10 * DAY), "old"))))
    with travel(5 * DAY):
        WAYS_TO_STORE[way](with_new_timer(), ref)
    with travel(6 * DAY):
        WAYS_TO_STORE[way](with_new_timer(3), ref)
        assert lines(ref) == []
    with travel(7.5 * DAY):
        assert lines(ref) == ["new"]
    with travel(20 * DAY):
        assert lines(ref) == ["new", "old"]


def test_a_new_timer_is_set_by_the_repair_of_an_instance_whose_upgrade_fails():
    ref = start(deploy(New=state(logs(after(10 * DAY), "old"))))
    with_new_timer(renames={"New": "Nowhere"})
    ops.repair(ref, state="New", context={}, **OPERATOR)
    with travel(20 * DAY):
        assert lines(ref) == ["new", "old"]


@pytest.mark.parametrize(("target", "expected"), [("A", ["new"]), ("B", [])])
def test_a_step_that_stores_the_upgrade_and_leaves_the_state_does_not_keep_its_new_timer(target, expected):
    ref = start(deploy(A=state()))
    deploy(2, A=state(logs(after(DAY, since=2), "new"), on(Go, target)), B=state())
    fire(ref, Go())
    with travel(2 * DAY):
        assert lines(ref) == expected and not records()


@pytest.mark.parametrize("renamed", ["Active", "Live"])
@pytest.mark.parametrize("declined", [False, True])
def test_a_timers_open_claim_outlasts_a_deploy_that_adds_a_timer_ahead_of_it(declined, renamed):
    keys = []

    @motive.effect(idempotent_for=7 * DAY)
    def charge(call):
        keys.append(call.key)
        if declined:
            raise motive.EffectDeclined
        return "paid"

    charging = logs(after(DAY).effect(charge, failed=Declined), "charged"), logs(on(Declined), "declined")
    ref = start(deploy(Active=state(*charging)))
    with travel(DAY), crash_at("after_claim"), pytest.raises(Crash):
        drain()
    deploy(2, renames={"Active": renamed}, **{renamed: state(logs(after(9 * DAY, since=2), "reminded"), *charging)})
    with travel(2 * DAY):
        assert lines(ref) == ["declined" if declined else "charged"] and load(ref).state == (renamed,)
    assert len(keys) == 1 and not EffectClaim.objects.filter(spent=False).exists()
