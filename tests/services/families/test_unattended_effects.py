"""Effects of timers and of queued events."""

from datetime import timedelta

import pytest

import motive_django as motive
from motive_django import SYSTEM, Refused, after, on, services
from motive_django.models import EffectClaim, Instance, Message, OutboxIntent
from motive_django.services import ops
from motive_django.testing import Crash, crash_at, drain, fast_forward, travel

pytestmark = pytest.mark.django_db
DAY = timedelta(days=1)
OPERATOR = {"actor": SYSTEM, "reason": "A test."}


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
