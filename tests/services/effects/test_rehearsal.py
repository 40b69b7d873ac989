"""What is checked before an effect runs, and what a deploy may do to a claim."""

from datetime import timedelta

import pytest
from pydantic import model_validator

import motive_django as motive
from motive_django import always, on, services
from motive_django.chart import registry
from motive_django.testing import Crash, crash_at, drain
from tests.app.charts.drafts import Bank, Pay
from tests.support.callers import InPython
from tests.support.refusals import refused


class Sale(motive.Context):
    receipt: str | None = None
    url: str | None = None
    paid: bool = False
    count: int = 0

    @model_validator(mode="after")
    def paid_has_a_receipt(self):
        assert self.receipt or not self.paid
        return self


class Sold(motive.Intent):
    sale: Sale


def keep(step):
    return {"receipt": step.receipt["id"]}


def selling(actor, *edges, **declared):
    """A started draft with these transitions. `declared` are the attributes of the state Paid."""
    registry.charts.pop("selling", None)

    class Selling(motive.Chart[Sale]):
        name = "selling"

        class Open(motive.State):
            transitions = list(edges)

        Paid = type("Paid", (motive.State,), declared)

        class Other(motive.State): ...

    draft = InPython(Selling, actor)
    draft.save()
    return draft


@pytest.fixture
def bank():
    bank = Bank()
    bank.outcomes.append({"id": "one"})
    return bank


@pytest.fixture
def pay(bank):
    return on(Pay, "Paid").effect(motive.effect(bank))


@pytest.mark.parametrize(
    ("code", "declared"),
    [
        ("internal-error", {"entry": [motive.assign(lambda step: {"count": 1 / step.context.count})]}),
        ("internal-error", {"entry": [motive.emit(lambda step: "no intent")]}),
        ("internal-error", {"transitions": [always("Paid")]}),
        ("internal-error", {"transitions": [motive.after(lambda step: "soon", "Other")]}),
        ("internal-error", {"entry": [motive.assign(lambda step: {"count": "many"})]}),
        ("internal-error", {"entry": [motive.assign(lambda step: {"cuont": 1})]}),
        ("invalid-context", {"invariants": [lambda context: None if context.count else "Nothing is counted."]}),
    ],
)
def test_no_effect_runs_for_a_step_that_fails_before_it_reads_the_receipt(alice, bank, pay, code, declared):
    draft = selling(alice, pay, **declared)
    with refused(code):
        draft.send()
    assert not bank.calls


@pytest.mark.parametrize(
    "declared",
    [
        {"invariants": [lambda context: None if context.receipt else "There is no receipt."]},
        {"invariants": [lambda context: None if isinstance(context, Sale) and context.count == 0 else 1 / 0]},
        {"entry": [motive.assign(lambda step: {"paid": True})]},
        {"entry": [motive.assign(lambda step: {"count": len(step.context.receipt)})]},
        {"entry": [motive.emit(lambda step: Sold(sale=step.context))]},
        {
            "entry": [motive.assign(lambda step: {"count": 1} if "id" in step.receipt else {"url": "elsewhere"})],
            "invariants": [lambda context: None if context.count else "Nothing is counted."],
        },
        {"transitions": [always("Paid").when(lambda step: step.receipt["id"] != "one")]},
        {"transitions": [motive.after(lambda step: timedelta(days=len(step.context.receipt)), "Other")]},
    ],
)
def test_a_step_that_needs_its_receipt_is_not_refused_for_lacking_it(alice, pay, declared):
    assert selling(alice, pay.assign(keep), **declared).send().context.receipt == "one"


def test_a_step_that_branches_on_its_receipt_is_judged_by_the_real_one(alice, pay):
    def count(step):
        return {"count": 1} if step.receipt.get("error") is None else {"url": "retry"}

    counted = [lambda context: None if context.count else "Nothing is counted."]
    assert selling(alice, pay.assign(count), invariants=counted).send().context.count == 1


def test_a_guard_that_the_step_itself_turns_off_makes_a_second_send_a_repeat(alice, bank):
    once = on(Pay).when(lambda step: not step.context.receipt).effect(motive.effect(bank)).assign(keep)
    draft = selling(alice, once)
    assert [draft.send().replayed, draft.send().replayed, len(bank.calls)] == [False, True, 1]


def test_a_receipt_is_not_turned_away_for_its_size(alice, bank, pay, settings):
    settings.MOTIVE = {"MAX_BYTES": 200}
    bank.outcomes[:] = [{"id": "x" * 500}]
    assert len(selling(alice, pay.assign(keep)).send().context.receipt) == 500


def test_a_claim_follows_its_transition_through_a_deploy_that_reorders_them(alice, bank, pay):
    other = on(Pay, "Other").when(lambda step: False).effect(motive.effect(bank))
    with crash_at("after_receipt"), pytest.raises(Crash):
        selling(alice, other, pay).send()
    draft = selling(alice, pay, other)
    drain()
    assert draft.load().state == ("Paid",)


def test_a_claim_whose_effect_a_deploy_removed_parks(alice, pay):
    with crash_at("after_receipt"), pytest.raises(Crash):
        selling(alice, pay).send()
    draft = selling(alice, on(Pay, "Paid"))
    drain()
    assert services.status(draft.chart, draft.id, actor=alice) == "parked"


def test_an_operators_receipt_is_tried_against_the_step_before_it_is_stored(alice, bank, pay):
    draft, operator = selling(alice, pay.assign(keep)), {"actor": motive.SYSTEM, "reason": "Found at the bank."}
    bank.outcomes[:] = [TimeoutError()]
    with refused("delivery-failed"):
        draft.send()
    with refused("invalid-input") as caught:
        services.ops.record_receipt(draft.load().ref, "pay_1", **operator)
    assert "TypeError" in caught.value.errors["receipt"][0]
    services.ops.record_receipt(draft.load().ref, {"id": "pay_1"}, **operator)
    assert (draft.load().context.receipt, draft.load().position) == ("pay_1", 2)
