from datetime import timedelta

import pytest
from django.db import transaction

from motive_django import SYSTEM, EffectDeclined, EffectFailed
from motive_django.models import Failure
from motive_django.services import ops, run_once
from motive_django.testing import Crash, crash_at, travel
from tests.app.charts.drafts import DAY, Bank
from tests.support.refusals import refused

LEASE, TIMEOUT = timedelta(minutes=2), timedelta(minutes=15)
OPERATOR = {"actor": SYSTEM, "reason": "Checked with the receiver."}


@pytest.fixture
def bank(db):
    return Bank()


def time_out(bank, **options):
    bank.outcomes.append(TimeoutError())
    with refused("delivery-failed"):
        run_once("key", bank, **options)


@pytest.mark.parametrize("result", [None, 0, "", {"b": 2**70, "a": [1e22]}], ids=repr)
def test_a_function_runs_once_and_its_result_is_kept(bank, result):
    bank.outcomes.append(result)
    assert [run_once("key", bank), run_once("key", bank), len(bank.calls)] == [result, result, 1]


def test_a_function_need_take_no_argument(db):
    assert [run_once("one", lambda: 1), run_once("two", lambda two=2: two), run_once("three", dict)] == [1, 2, {}]


def test_a_key_belongs_to_one_fingerprint(bank):
    receipt = run_once("key", bank, fingerprint={"a": 1, "b": 1e22})
    assert run_once("key", bank, fingerprint={"b": 10**22, "a": 1.0}) == receipt
    with refused("request-id-reused"):
        run_once("key", bank, fingerprint={"a": True, "b": 1e22})


def test_misuse_is_refused_before_anything_runs(bank):
    for key in ("", None, "\0", "x" * 401):
        with refused("malformed"):
            run_once(key, bank)
    with transaction.atomic(), pytest.raises(RuntimeError, match="inside a transaction"):
        run_once("key", bank)
    assert not bank.calls


def test_a_certain_failure_frees_the_key(bank):
    bank.outcomes.append(EffectFailed("No."))
    with refused("effect-failed"):
        run_once("key", bank)
    run_once("key", bank)
    assert bank.calls[0].key != bank.calls[1].key


def test_an_idempotent_function_is_run_again_with_the_same_key(bank):
    time_out(bank, idempotent_for=DAY)
    run_once("key", bank, idempotent_for=DAY)
    assert [tuple(call) for call in bank.calls] == [(bank.calls[0].key, 1), (bank.calls[0].key, 2)]


def test_by_default_an_unknown_outcome_waits_for_an_operator(bank):
    with crash_at("after_effect"), pytest.raises(Crash):
        run_once("key", bank)
    with refused("effect-in-progress"):
        run_once("key", bank)
    for _ in range(2):
        with travel(LEASE), refused("parked"):
            run_once("key", bank)
    assert Failure.objects.filter(open=True).count() == 1
    ops.record_receipt("once:key", "by hand", **OPERATOR)
    assert (run_once("key", bank), len(bank.calls)) == ("by hand", 1)


@pytest.mark.parametrize(("answer", "runs"), [("found", 1), (EffectFailed(), 2)])
def test_an_answer_from_reconcile_ends_the_wait_for_an_operator(bank, answer, runs):
    ledger = Bank()
    ledger.outcomes += [OSError(), answer]
    time_out(bank)
    with travel(LEASE), refused("parked"):
        run_once("key", bank, reconcile=ledger)
    with travel(TIMEOUT):
        result = run_once("key", bank, reconcile=ledger)
    assert (result == "found", len(bank.calls)) == (runs == 1, runs)
    assert not Failure.objects.filter(open=True).exists()


def test_a_late_result_does_not_complete_a_newer_claim_on_the_same_key(bank):
    def slow(once):
        with travel(TIMEOUT):
            ops.release_claim("once:key", **OPERATOR)
        time_out(bank, fingerprint="other")
        return "late"

    assert run_once("key", slow) == "late"
    assert Failure.objects.get(kind="late-receipt", open=True).content == '"late"'
    with refused("effect-in-progress"):
        run_once("key", bank, fingerprint="other")


def test_reconcile_frees_a_key_only_after_the_timeout_of_a_lost_attempt(bank):
    def nothing_happened():
        raise EffectFailed

    with crash_at("after_claim"), pytest.raises(Crash):
        run_once("key", bank, reconcile=nothing_happened)
    with travel(LEASE), refused("effect-in-progress"):
        run_once("key", bank, reconcile=nothing_happened)
    with travel(TIMEOUT + LEASE):
        run_once("key", bank, reconcile=nothing_happened)
    assert len(bank.calls) == 1


def test_a_decline_frees_the_key_at_any_attempt(bank):
    forever = {"idempotent_for": timedelta.max}
    time_out(bank, **forever)
    bank.outcomes += [EffectDeclined("No."), "paid"]
    with refused("effect-failed"):
        run_once("key", bank, **forever)
    assert run_once("key", bank, lease=timedelta.max, timeout=timedelta.max) == "paid"
