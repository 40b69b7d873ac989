"""Whatever a person calls, in any order and with crashes between, the promises about a payment hold."""

from collections import Counter
from contextlib import ExitStack, suppress
from datetime import timedelta
from itertools import count

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from motive_django import EffectFailed, Refused, services
from motive_django.models import EffectClaim, Instance
from motive_django.services.step.reporting import CRASH_POINTS
from motive_django.testing import Crash, crash_at, drain, travel
from tests.app.charts.drafts import SECRET, Back, Blind, Keyed, Next, Nudged, Pay, StartOver, bank
from tests.support.callers import InPython, OverHttp, served

EDITABLE = {"Cart": {"items"}, "Review": {"note"}}
VALUES = {"items": [["tea"], ["tea", "cup"]], "note": ["a", "b"], "total": [0], "receipt": ["forged"], "secret": ["x"]}
EDITS = st.sampled_from([None] * 6 + [{name: value} for name, values in VALUES.items() for value in values])
CRASHES = st.sampled_from([None] * 16 + [point for point in CRASH_POINTS if "handler" not in point])
REQUEST_IDS = st.sampled_from([None, None, "one", "two"])


class Shopper(RuleBasedStateMachine):
    ids, seen = count(), Counter()
    user = None

    def __init__(self):
        super().__init__()
        self.stack, self.charges, self.recorded, self.repeated = ExitStack(), {}, set(), False

    @initialize(chart=st.sampled_from([Keyed, Blind]))
    def begin(self, chart):
        self.draft = OverHttp(chart, self.user, next(self.ids))
        self.direct = InPython(chart, self.user, self.draft.id)
        self.draft.review()

    def teardown(self):
        self.stack.close()
        EffectClaim.objects.all().delete()
        Instance.objects.all().delete()

    def stored(self):
        with suppress(Refused):
            return self.direct.load()

    def act(self, call, crash=None):
        """Make a call, and check what it changed. OverHttp checks each answer for the hidden value."""
        before = self.stored()
        try:
            with crash_at(crash) if crash else ExitStack():
                call(self.direct if crash else self.draft)
        except Crash:
            self.seen["crash"] += 1
        except Refused as refusal:
            assert SECRET not in str(refusal) and refusal.code != "internal-error"
            self.seen[refusal.code] += 1
        if before and (after := self.stored()):
            editable = EDITABLE.get(before.state[0], set()) | EDITABLE.get(after.state[0], set())
            for name in {"items", "note"} - editable:
                assert getattr(after.context, name) == getattr(before.context, name)

    @rule(context=EDITS, state=st.sampled_from([None, None, "Cart", "Review", "Review", "Paid"]), crash=CRASHES)
    def autosave(self, context, state, crash):
        token = getattr(self.stored(), "token", None)
        self.act(lambda draft: draft.save(context, state=state, token=token), crash)

    @rule(context=EDITS, base=EDITS)
    def autosave_from_another_tab(self, context, base):
        self.act(lambda draft: draft.save(context, base=base or {}))

    @rule(event=st.sampled_from([Next(), Next(), Back(), StartOver(), Pay(), Nudged()]), context=EDITS, crash=CRASHES)
    def advance(self, event, context, crash):
        self.act(lambda draft: draft.advance(event, context=context), crash)

    @rule(
        outcome=st.sampled_from(["paid", "paid", "declined", "timeout"]),
        context=EDITS,
        request_id=REQUEST_IDS,
        crash=CRASHES,
    )
    def send(self, outcome, context, request_id, crash):
        self.expect(outcome)
        self.act(lambda draft: draft.send(context=context, request_id=request_id), crash)

    @rule(outcome=st.sampled_from(["timeout", "declined", "paid"]))
    def go_and_pay(self, outcome):
        """The likeliest way to a charge, so that many sequences get that far."""
        self.autosave(None, "Cart", None)
        self.autosave({"items": ["tea"]}, "Review", None)
        self.send(outcome, None, None, None)

    @rule()
    def discard(self):
        self.act(lambda draft: draft.discard())

    @rule()
    def wait(self):
        self.expect("paid")
        self.stack.enter_context(travel(timedelta(minutes=3)))
        self.act(lambda draft: drain())

    def expect(self, outcome):
        def charge(call):
            self.repeated |= call.key in self.charges
            if outcome == "declined" and call.key not in self.charges:
                raise EffectFailed("Declined.")
            self.charges.setdefault(call.key, call.context)
            if outcome == "timeout":
                raise TimeoutError
            return call.key

        bank.outcomes[:] = [charge] * 2

    @invariant()
    def only_the_server_sets_its_fields(self):
        if found := self.stored():
            assert found.context.secret.startswith(SECRET) and found.context.receipt in (None, *self.charges)
            assert found.state == ("Cart",) or found.context.total == len(found.context.items)
            assert found.context.nudges == 0

    @invariant()
    def a_paid_draft_holds_what_was_charged_for(self):
        if (found := self.stored()) and found.state == ("Paid",):
            charged = self.charges[found.context.receipt]
            assert dict(found.context) | {"receipt": None} == dict(charged) | {"receipt": None}
            self.seen["paid"] += 1

    @invariant()
    def each_charge_is_made_once_and_is_recorded_or_still_claimed(self):
        known = list(EffectClaim.objects.filter(spent=False).values_list("key", flat=True))
        if self.stored():
            steps = services.history(self.draft.chart, self.draft.id, actor=self.user)
            known += [step.receipt for step in steps if step.receipt]
            self.recorded.update(step.receipt for step in steps)  # a reset draft may be discarded
        assert len(known) == len(set(known))
        assert self.charges.keys() <= set(known) | self.recorded
        assert self.draft.chart is Keyed or not self.repeated


@pytest.mark.timeout(400)
def test_no_sequence_of_calls_breaks_a_promise(alice, monkeypatch):
    monkeypatch.setattr(Shopper, "user", alice)
    with served():
        run_state_machine_as_test(Shopper, settings=settings(max_examples=40, stateful_step_count=20))
    bank.outcomes.clear()
    hard_cases = {"paid", "crash", "delivery-failed", "effect-failed", "effect-in-progress", "discard-refused"}
    assert hard_cases | {"draft-committed", "field-reserved", "state-reserved"} <= Shopper.seen.keys()
