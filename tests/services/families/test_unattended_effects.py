"""Effects of timers and of queued events."""

from datetime import timedelta

import pytest
from django.db import transaction

import motive_django as motive
from motive_django import SYSTEM, Actor, Refused, after, on, services
from motive_django.models import EffectClaim, Instance, Message, OutboxIntent
from motive_django.services import ops
from motive_django.testing import Crash, crash_at, drain, fast_forward, travel
from tests.services.families.kit import DAY, OPERATOR, deploy, lines, logs, queue, records, start, state

pytestmark = pytest.mark.django_db


class Quit(motive.Command): ...


class TopUp(motive.Event): ...


class Declined(motive.Event):
    reason: str


class Account(motive.Context):
    receipts: list[str] = []
    reasons: list[str] = []


def plan(*answers, **options):
    """Gives the chart, and the calls of its effect. Each answer is an exception, or None for a receipt."""
    calls, answers = [], list(answers)

    @motive.effect(**options)
    def charge(call):
        calls.append(call)
        if answers and (error := answers.pop(0)):
            raise error
        return f"paid-{len(calls)}"

    def keep(step):
        return {"receipts": [*step.context.receipts, step.receipt]}

    class Plan(motive.Chart[Account]):
        name = "plan"

        class Active(motive.State):
            transitions = [
                after(30 * DAY, "Active").effect(charge, failed=Declined).assign(keep),
                on(TopUp).effect(charge, failed=Declined).assign(keep),
                on(Declined, "Overdue").assign(lambda step: {"reasons": [step.event.reason]}),
                on(Quit, "Ended"),
            ]

        class Overdue(motive.State): ...

        class Ended(motive.Final): ...

    services.start(Plan, 1, actor=SYSTEM)
    return Plan, calls


def load(chart):
    return services.load(chart, 1, actor=SYSTEM)


def test_a_timer_charges_once_each_time_under_a_new_key():
    chart, calls = plan()
    with fast_forward(100 * DAY):
        assert load(chart).context.receipts == ["paid-1", "paid-2", "paid-3"]
    assert len({call.key for call in calls}) == 3 and not OutboxIntent.objects.exists()
    assert [entry.event for entry in services.history(chart, 1, actor=SYSTEM)] == ["start", *["after:Active"] * 3]


def test_a_call_does_not_overtake_a_due_effect_nor_run_it():
    chart, calls = plan()
    with travel(31 * DAY):
        for _ in range(2):
            with pytest.raises(Refused, match="effect-in-progress"):
                services.advance(chart, 1, Quit(), actor=SYSTEM)
        assert calls == [] and OutboxIntent.objects.count() == 1
        drain()
        assert services.advance(chart, 1, Quit(), actor=SYSTEM).context.receipts == ["paid-1"]


def test_a_decline_is_told_to_the_chart_under_the_request_id_of_its_event():
    chart, calls = plan(motive.EffectDeclined("No funds."))
    assert services.enqueue(chart, 1, TopUp(), actor=SYSTEM, request_id="evt")
    drain()
    assert (load(chart).state, load(chart).context.reasons) == (("Overdue",), ["No funds."])
    assert services.history(chart, 1, actor=SYSTEM)[-1].request_id == "evt"
    assert not services.enqueue(chart, 1, TopUp(), actor=SYSTEM, request_id="evt") and len(calls) == 1


def test_an_operators_release_queues_the_failure_ahead_of_everything():
    chart, calls = plan(TimeoutError())
    for _ in range(2):
        services.enqueue(chart, 1, TopUp(), actor=SYSTEM)
    with fast_forward(DAY):
        assert services.status(chart, 1, actor=SYSTEM) == "parked"
    ops.release_claim(Instance.objects.get().ref, **OPERATOR)
    with pytest.raises(Refused, match="no-transition"):
        services.advance(chart, 1, Quit(), actor=SYSTEM)
    drain()
    assert load(chart).state == ("Overdue",) and len(calls) == 1


@pytest.mark.parametrize("point", ["before_handler", "after_claim", "after_effect", "after_receipt", "after_write"])
def test_a_crash_at_any_boundary_of_a_timers_effect_ends_in_one_charge(point):
    chart, calls = plan(idempotent_for=DAY)
    with travel(30 * DAY), crash_at(point), pytest.raises(Crash):
        drain()
    with travel(30 * DAY + timedelta(hours=1)):
        drain()
    assert len(load(chart).context.receipts) == len({call.key for call in calls}) == 1
    assert EffectClaim.objects.get().spent and Message.objects.count() == 1 and not OutboxIntent.objects.exists()


def test_an_effect_is_no_activity():
    with pytest.raises(motive.ChartError, match=r"\.effect\(charge, failed="):

        @motive.effect
        def charge(call): ...

        motive.activity(charge)


def never_made(call):
    raise motive.EffectFailed("It was never made.")


def operator_releases(ref):
    ops.release_claim(ref, **OPERATOR)


def operator_resumes_and_releases(ref):
    ops.resume(ref, **OPERATOR), ops.release_claim(ref, **OPERATOR)


RELEASES = {
    "declined": ([motive.EffectDeclined()], {}, None),
    "failed": ([motive.EffectFailed()], {}, None),
    "declined at the second attempt": ([TimeoutError(), motive.EffectDeclined()], {"idempotent_for": DAY}, None),
    "reconcile": ([TimeoutError()], {"reconcile": never_made}, None),
    "operator": ([TimeoutError()], {}, operator_releases),
    "operator, after resume": ([TimeoutError()], {}, operator_resumes_and_releases),
}


def events(chart):
    return [entry.event for entry in services.history(chart, 1, actor=SYSTEM)][1:]


@pytest.mark.parametrize("trigger", ["timer", "event"])
@pytest.mark.parametrize("way", RELEASES)
def test_every_release_queues_exactly_one_failure(way, trigger):
    answers, options, operate = RELEASES[way]
    chart, calls = plan(*answers, **options)
    if trigger == "event":
        services.enqueue(chart, 1, TopUp(), actor=SYSTEM, request_id="evt")
    with fast_forward(DAY * (31 if trigger == "timer" else 1)):
        if operate:
            assert events(chart) == []
            operate(load(chart).ref), drain()
    assert events(chart) == ["Declined"] and len(calls) == len(answers)
    assert not (
        Message.objects.exists() or EffectClaim.objects.exists() or records(open=True) or records(kind="dropped")
    )


def test_a_decline_that_comes_after_an_operators_release_queues_no_second_failure():
    def slow(call):
        with travel(DAY):
            operator_releases(call.ref)
        raise motive.EffectDeclined

    ref = start(deploy(A=state(on(TopUp).effect(slow, failed=Declined), logs(on(Declined), "failed"))))
    queue(ref, TopUp())
    with fast_forward(2 * DAY):
        assert lines(ref) == ["failed"]


def test_releasing_a_claim_that_has_its_receipt_queues_the_failure():
    chart, _ = plan()
    services.enqueue(chart, 1, TopUp(), actor=SYSTEM)
    with crash_at("after_receipt"), pytest.raises(Crash):
        drain()
    operator_releases(load(chart).ref), drain()
    assert events(chart) == ["Declined"]


def test_a_release_that_is_rolled_back_queues_nothing():
    chart, _ = plan(TimeoutError())
    services.enqueue(chart, 1, TopUp(), actor=SYSTEM)
    with fast_forward(DAY), transaction.atomic():
        operator_releases(load(chart).ref)
        assert Message.objects.filter(kind="failed").exists()
        transaction.set_rollback(True)
    assert EffectClaim.objects.exists() and not Message.objects.filter(kind="failed").exists()


@pytest.mark.parametrize("by", ["reconcile", "operator"])
def test_a_receipt_that_is_found_later_commits_the_step_and_queues_no_failure(by):
    chart, calls = plan(TimeoutError(), **{"reconcile": lambda call: "found"} if by == "reconcile" else {})
    with fast_forward(31 * DAY):
        if by == "operator":
            ops.record_receipt(load(chart).ref, "found", **OPERATOR), drain()
    assert load(chart).context.receipts == ["found"] and events(chart) == ["after:Active"] and len(calls) == 1


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("event", ["Declined", "TopUp"])
def test_an_event_that_is_delivered_again_while_its_claim_is_open_is_a_retry(event, resumed):
    chart, calls = plan(TimeoutError())
    queue(ref := load(chart).ref, TopUp(), request_id="evt")
    with fast_forward(DAY):
        if resumed:
            ops.resume(ref, **OPERATOR)
        assert not queue(ref, TopUp(), request_id="evt")
        operator_releases(ref) if event == "Declined" else ops.record_receipt(ref, "found", **OPERATOR)
        drain()
    assert events(chart) == [event] and len(calls) == 1


def paying_command(*answers, **options):
    answers = list(answers)

    @motive.effect(**options)
    def charge(call):
        if answers:
            raise answers.pop(0)
        return "paid"

    paying = logs(on(Quit).effect(charge, failed=Declined).allow(lambda step: True), "paid")
    return deploy(A=state(paying, logs(on(Declined), "failed")), shared=True, can_view=lambda actor: True)


def test_a_send_whose_caller_waits_is_refused_and_queues_no_failure():
    ref = start(chart := paying_command(motive.EffectDeclined()))
    with pytest.raises(Refused, match="effect-failed"):
        services.send(chart, ref, Quit(), actor=SYSTEM)
    assert lines(ref) == []


def test_a_send_that_releases_an_earlier_claim_applies_its_failure_first():
    ref = start(chart := paying_command(TimeoutError(), reconcile=never_made))
    queue(ref, Quit(), Actor("ann")), drain()
    with travel(DAY):
        assert services.send(chart, ref, Quit(), actor=SYSTEM).context.lines == ["failed", "paid"]


def test_the_claim_of_a_person_who_is_erased_still_queues_its_failure():
    ref = start(paying_command(TimeoutError()))
    queue(ref, Quit(), Actor("ann"), request_id="click"), drain()
    ops.erase(Actor("ann"), **OPERATOR)
    with travel(DAY):
        operator_releases(ref)
        assert lines(ref) == ["failed"]


def test_a_guard_that_turns_the_timer_down_runs_no_effect():
    calls = []
    charging = after(DAY).when(lambda step: False).effect(calls.append, failed=Declined)
    start(deploy(A=state(charging, on(Declined))))
    with fast_forward(2 * DAY):
        assert calls == [] and not (Message.objects.exists() or OutboxIntent.objects.exists())


def test_a_job_whose_timer_a_repair_has_cancelled_runs_no_effect():
    chart, calls = plan()
    with travel(31 * DAY):
        with pytest.raises(Refused, match="effect-in-progress"):
            services.advance(chart, 1, Quit(), actor=SYSTEM)
        ops.repair(load(chart).ref, state="Overdue", **OPERATOR), drain()
    assert calls == [] and not OutboxIntent.objects.exists()


@pytest.mark.parametrize("loop", ["no delay", "a time that has passed", "through another state", "its own failure"])
def test_an_effect_that_is_tried_again_at_once_backs_off_and_its_instance_takes_calls(loop):
    calls = []

    def charge(call):
        calls.append(call)
        if len(calls) > 100:
            pytest.fail("It charges in a loop.")
        raise motive.EffectDeclined("No funds.")

    delay = (lambda step: step.now - DAY) if loop == "a time that has passed" else timedelta(0)
    again = {
        "through another state": on(Declined, "Between"),
        "its own failure": on(Declined, "Paid").effect(charge, failed=Declined),
    }.get(loop, on(Declined, "Due"))
    due = state(after(delay, "Paid").effect(charge, failed=Declined), again, on(Quit, "Ended"))
    chart = deploy(Due=due, Between=state(after(timedelta(0), "Due")), Paid=state(), Ended=state())
    start(chart)
    drain()
    assert len(calls) in (3, 4)  # a slow machine may pass the first pause
    with fast_forward(timedelta(hours=1)):
        assert 12 <= len(calls) <= 15
        assert services.advance(chart, 1, Quit(), actor=SYSTEM).state == ("Ended",)


@pytest.mark.parametrize("loop", ["a timer", "an activity"])
def test_an_effect_that_is_declined_again_and_again_parks_until_an_operator_lets_it_go_on(loop):
    calls, has_funds = [], []

    def charge(call):
        calls.append(call)
        if len(calls) > 40:
            pytest.fail("It charges in a loop.")
        if not has_funds:
            raise motive.EffectDeclined("No funds.")
        return "paid"

    trigger = after(timedelta(0), "Paid") if loop == "a timer" else on(TopUp, "Paid")
    activities = [] if loop == "a timer" else [motive.activity(lambda call: None, done=TopUp)]
    due = state(trigger.effect(charge, failed=Declined), on(Declined, "Due"), activities=activities)
    ref = start(chart := deploy(Due=due, Paid=state()))
    with fast_forward(7 * DAY):
        assert (len(calls), services.status(chart, 1, actor=SYSTEM)) == (15, "parked")
    has_funds.append(True)
    with travel(DAY / 4):
        ops.retry(ref, **OPERATOR), drain()
    assert (len(calls), load(chart).state) == (16, ("Paid",))


def test_failures_do_not_slow_a_timer_that_has_a_delay_nor_a_charge_that_is_asked_for_later():
    calls = []

    def charge(call):
        calls.append(call)
        raise motive.EffectDeclined("No funds.")

    def charging(delay, then):
        return state(after(delay, "Paid").effect(charge, failed=Declined), on(Declined, then), on(Quit, "Idle"))

    states = {"Due": charging(timedelta(minutes=1), "Due"), "Now": charging(timedelta(0), "Idle")}
    chart = deploy(**states, Idle=state(on(TopUp, "Now")), Paid=state())
    start(chart)
    with fast_forward(timedelta(minutes=15, seconds=50)):
        assert len(calls) == 15
        services.advance(chart, 1, Quit(), actor=SYSTEM)
    with travel(timedelta(minutes=20)):
        services.advance(chart, 1, TopUp(), actor=SYSTEM)
        drain()
    assert len(calls) == 16
