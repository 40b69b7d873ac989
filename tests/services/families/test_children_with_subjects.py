"""Children whose keys are rows of the project's own models."""

import pytest

from motive_django import SYSTEM, on, services
from motive_django.models import EffectClaim, Instance, Message
from motive_django.services import ops
from motive_django.testing import Crash, crash_at, drain, travel
from tests.app.charts.parcels import Arrive, Dispatch, ParcelJourney, Scan
from tests.app.models import Parcel
from tests.services.families.kit import (
    COUNT,
    DAY,
    JOIN,
    OPERATOR,
    Back,
    Declined,
    Go,
    children,
    deploy,
    fire,
    lines,
    load,
    queue,
    records,
    row,
    start,
    state,
    trucks,
)  # fmt: skip
from tests.support.locks import held_by_the_host
from tests.support.refusals import refused

pytestmark = pytest.mark.django_db
LOCKS = pytest.mark.django_db(transaction=True)


def shipper(going=None, **options):
    away = state(COUNT, JOIN, on(Back, "Home"), children=trucks(ParcelJourney, **{"cancel": None} | options))
    return deploy(Home=state(going or on(Go, "Away"), on(Declined)), Away=away)


def paying(calls, *, reads_receipt=False, **options):
    going = on(Go, "Away").effect(lambda call: calls.append(call) or "paid", failed=Declined)
    return shipper(going.assign(lambda step: {"lines": [step.receipt]}) if reads_receipt else going, **options)


def parcel():
    return Parcel.objects.create(status="").pk


def deliver(ref):
    fire(ref, Dispatch(), Arrive())


def locked(pk):
    return held_by_the_host(lambda: Parcel.objects.select_for_update().get(pk=pk))


def test_the_key_is_the_id_and_the_row_follows_the_child():
    fire(ref := start(shipper(), pk := parcel()), Go())
    assert services.load(ParcelJourney, pk, actor=SYSTEM).ref == children(ref)[0]
    assert Parcel.objects.get().status == "Open"
    deliver(*children(ref))
    assert lines(ref) == [f"{pk} Arrived", "all"]


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        (lambda pk: [pk, pk + 1], "conflict"),
        (lambda pk: [pk, f"0{pk}"], "conflict"),
        (lambda pk: [Parcel.objects.create(status="Sent").pk], "conflict"),
        (lambda pk: ["first"], "internal-error"),
    ],
    ids=["missing", "twice", "under way", "no key"],
)
def test_a_key_that_names_no_free_row_refuses_the_step(keys, code):
    ref = start(shipper(), *keys(parcel()))
    with refused(code):
        fire(ref, Go())
    assert Instance.objects.count() == 1 and load(ref).state == ("Home",)


def test_the_child_of_another_parent_is_a_conflict_even_after_that_parent_has_left():
    chart, pk = shipper(), parcel()
    fire(start(chart, pk), Go(), Back())
    with refused("conflict"):
        fire(start(chart, pk, id=2), Go())


def test_two_active_states_cannot_share_a_row():
    spawns = trucks(ParcelJourney, cancel=None)
    chart = deploy(Outer=state(JOIN, children=spawns, A=state(on(Go, "B")), B=state(children=spawns)))
    with refused("conflict"):
        fire(start(chart, parcel()), Go())


def test_entering_again_adopts_a_running_child_as_it_is():
    fire(ref := start(shipper(cancel=Scan), pk := parcel()), Go())
    before = children(ref)
    fire(ref, Back(), Go())
    assert lines(ref) == [] and children(ref) == before and load(before[0]).context.count == 1
    deliver(*before)
    assert lines(ref) == [f"{pk} Arrived", "all"]


@pytest.mark.parametrize("news", ["on its way", "in the mailbox", "stale", "applied"])
def test_entering_again_hears_once_of_a_child_that_has_finished(news):
    fire(ref := start(shipper(), pk := parcel()), Go())
    deliver(*children(ref))
    if news == "in the mailbox":
        ops.pause(ref, **OPERATOR), drain(), ops.resume(ref, **OPERATOR)
    before = lines(ref) if news == "applied" else []
    fire(ref, Back())
    if news == "stale":
        drain()
    fire(ref, Go())
    assert lines(ref) == [*before, f"{pk} Arrived", "all"] and not Message.objects.exists()


@pytest.mark.parametrize("reads_receipt", [False, True])
@pytest.mark.parametrize("code", ["conflict", "too-large"])
def test_a_conflict_and_the_limit_are_found_before_any_effect_runs(code, reads_receipt):
    services.start(ParcelJourney, pk := parcel(), actor=SYSTEM)
    calls, keys = [], [pk] if code == "conflict" else range(10_001)
    ref = start(chart := paying(calls, reads_receipt=reads_receipt, each=lambda step: dict.fromkeys(keys)))
    with refused(code):
        services.send(chart, ref, Go(), actor=SYSTEM)
    queue(ref, Go()), drain()
    assert calls == [] and not EffectClaim.objects.exists() and records() == ["message-failed"]


def test_the_keys_can_come_from_the_receipt():
    going = on(Go, "Away").effect(lambda call: [str(parcel())]).assign(lambda step: {"plates": step.receipt})
    ref = start(chart := shipper(going))
    services.send(chart, ref, Go(), actor=SYSTEM)
    assert len(children(ref)) == 1


def test_a_row_that_is_taken_while_the_effect_runs_keeps_the_receipt_for_an_operator():
    calls = []
    ref = start(chart := paying(calls), pk := parcel())
    with crash_at("after_receipt"), pytest.raises(Crash):
        services.send(chart, ref, Go(), actor=SYSTEM)
    other = services.start(ParcelJourney, pk, actor=SYSTEM).ref
    drain()
    assert row(ref).parked == "commit"
    ops.erase(other, **OPERATOR), ops.resume(ref, **OPERATOR), drain()
    assert load(ref).state == ("Away",) and len(calls) == 1


@pytest.mark.postgres
@LOCKS
def test_a_locked_row_is_not_waited_for_and_costs_a_message_no_attempt():
    ref = start(shipper(), pk := parcel())
    with locked(pk):
        with refused("conflict") as caught:
            fire(ref, Go())
        assert "Try again" in caught.value.detail
        queue(ref, Go()), drain()
        assert Message.objects.get().attempts == 0 and not children(ref)
    with travel(DAY):
        drain()
    assert len(children(ref)) == 1


@pytest.mark.postgres
@LOCKS
def test_a_row_that_is_locked_after_the_effect_has_run_only_delays_the_step():
    calls = []
    ref = start(chart := paying(calls), pk := parcel())
    with crash_at("after_receipt"), pytest.raises(Crash):
        services.send(chart, ref, Go(), actor=SYSTEM)
    with locked(pk):
        drain()
        assert load(ref).hold == "effect-in-progress"
    drain()
    assert len(children(ref)) == len(calls) == 1 and not records(open=True)


@pytest.mark.postgres
@LOCKS
def test_a_locked_row_is_not_blamed_on_an_operators_receipt():
    ref = start(chart := paying([], reads_receipt=True), pk := parcel())
    with crash_at("after_effect"), pytest.raises(Crash):
        services.send(chart, ref, Go(), actor=SYSTEM)
    with locked(pk):
        ops.record_receipt(ref, "paid", **OPERATOR)
    assert lines(ref) == ["paid"] and len(children(ref)) == 1
