"""The payments page's Stripe example, with the real `stripe` library and a local stand-in."""

from datetime import timedelta

import pytest
import stripe

from motive_django import services
from motive_django.models import Failure, OutboxIntent
from motive_django.testing import Crash, crash_at, drain, fast_forward, travel
from tests.receivers.stripe_stand_in import serving
from tests.support.refusals import refused
from tests.test_docs import ROOT, run_examples

NOT_STARTED = [400, 401, 403, 404, 429]
MINUTE = timedelta(minutes=1)


class Order:
    def __init__(self, page, owner):
        self.page, self.chart, self.owner = page, page.StripeShop, owner
        self.ref = services.start(self.chart, actor=owner).ref

    def pay(self, card="good"):
        return services.send(self.chart, self.ref, self.page.Pay(card=card), actor=self.owner)

    def pay_with_unknown_outcome(self, card="good"):
        with refused("delivery-failed"):
            self.pay(card)

    def give_up(self):
        services.advance(self.chart, self.ref, self.page.GiveUp(), actor=self.owner)

    def hear_from(self, server):
        """Give the webhook each event twice, as Stripe may, until no more follow."""
        drain()
        while server.events:
            event = stripe.Event.construct_from(server.events.pop(0), None)
            self.page.stripe_webhook(event)
            self.page.stripe_webhook(event)
            drain()

    @property
    def state(self):
        return services.load(self.chart, self.ref, actor=self.owner).state[0]

    @property
    def status(self):
        return services.status(self.chart, self.ref, actor=self.owner)


@pytest.fixture
def server(settings, monkeypatch):
    with serving(settings, monkeypatch) as server:
        yield server
    assert len(server.charges()) <= 1


@pytest.fixture
def order(server, transactional_db, alice, monkeypatch):
    payments = ROOT / "docs/building/payments.md"
    return Order(run_examples(payments, monkeypatch, until="Charging with nobody present", alice=alice), alice)


def test_a_double_click_charges_once(order, server):
    assert order.pay().context.payment == "pi_1"
    assert order.pay().replayed
    assert (order.state, [charge["amount"] for charge in server.charges()]) == ("Paid", [990])


def test_a_declined_card_is_shown_and_another_can_pay(order, server):
    with refused("effect-failed") as refusal:
        order.pay("declined")
    assert refusal.value.detail == "Your card was declined."
    assert order.pay().state == ("Paid",)
    assert len(set(server.keys)) == 2


def test_a_decline_whose_answer_was_lost_is_final_at_the_retry(order, server):
    server.faults = ["answer lost"]
    order.pay_with_unknown_outcome("declined")
    with fast_forward(MINUTE):
        assert (order.state, order.status, len(server.payments)) == ("Review", "running", 1)
        assert order.pay().state == ("Paid",)


@pytest.mark.parametrize("status", NOT_STARTED)
def test_a_first_request_that_is_turned_away_frees_the_order(order, server, status):
    server.faults = [status]
    with refused("effect-failed") as refusal:
        order.pay()
    assert (refusal.value.detail, server.payments) == ("The payment could not be started.", [])
    assert order.pay().state == ("Paid",)


@pytest.mark.parametrize("status", NOT_STARTED)
def test_a_retry_that_is_turned_away_does_not_hide_the_first_charge(order, server, status):
    """With the library's own retries on, the first send would see only the refusal."""
    server.faults = ["answer lost", status]
    order.pay_with_unknown_outcome()
    order.pay_with_unknown_outcome()
    assert order.pay().state == ("Paid",)
    assert (len(server.keys), len(set(server.keys)), len(server.charges())) == (3, 1, 1)


@pytest.mark.parametrize("fault", ["request lost", "answer lost", 409, 424, 502, 503, 504])
def test_a_worker_repeats_an_unknown_outcome_with_the_same_key(order, server, fault):
    server.faults = [fault]
    order.pay_with_unknown_outcome()
    with fast_forward(MINUTE):
        assert (order.state, len(server.keys), len(set(server.keys)), len(server.charges())) == ("Paid", 2, 1, 1)


def test_a_charge_behind_a_stored_500_is_found_once_search_shows_it(order, server):
    server.faults, server.search_lags = ["500 after"], True
    order.pay_with_unknown_outcome()
    with fast_forward(60 * MINUTE):
        assert (order.state, order.status) == ("Review", "recovering")
        server.search_lags = False
        with fast_forward(15 * MINUTE):
            assert (order.state, len(set(server.keys)), len(server.charges())) == ("Paid", 1, 1)


def test_a_retry_with_other_parameters_finds_the_first_charge(order, server):
    server.faults = ["answer lost"]
    order.pay_with_unknown_outcome()
    first_parameters, _ = server.stored[server.keys[0]]
    first_parameters["description"] = "What the code sent before a deploy"
    server.search_lags = True
    order.pay_with_unknown_outcome()
    server.search_lags = False
    assert order.pay().state == ("Paid",)
    assert len(server.charges()) == 1


def test_after_a_crash_and_a_day_the_forgotten_key_is_not_sent_again(order, server):
    with crash_at("after_effect"), pytest.raises(Crash):
        order.pay()
    server.stored.clear()
    with travel(timedelta(hours=24)):
        drain()
        assert (order.state, len(server.keys), len(server.charges())) == ("Paid", 1, 1)


@pytest.mark.parametrize(
    ("fault", "card", "lags"),
    [("500 before", "good", False), ("500 after", "declined", False), ("500 after", "good", True)],
)
def test_a_search_that_shows_no_charge_leaves_it_to_an_operator(order, server, fault, card, lags):
    server.faults, server.search_lags = [fault], lags
    order.pay_with_unknown_outcome(card)
    server.stored.clear()
    with travel(timedelta(hours=25)):
        drain()
        assert order.status == "parked"
        with refused("parked"):
            order.pay()
    assert len(server.keys) == 1


@pytest.mark.parametrize(("card", "status"), [("3d-secure", "requires_action"), ("bank-debit", "processing")])
@pytest.mark.parametrize("faults", [[], ["500 after"]])
def test_an_unfinished_payment_waits_for_its_webhook(order, server, card, status, faults):
    server.faults = list(faults)
    pending = order.pay(card)
    assert (pending.state, pending.context.status) == (("Pending",), status)
    with refused("no-transition"):
        order.pay()

    server.become(*server.payments, "succeeded")
    order.hear_from(server)
    assert order.state == "Paid"


def assert_nothing_is_left_over(caplog):
    assert not Failure.objects.filter(open=True).exists() and not OutboxIntent.objects.exists()
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []


def test_the_webhooks_of_a_decline_and_of_a_card_payment_need_no_operator(order, server, caplog):
    with refused("effect-failed"):
        order.pay("declined")
    order.pay()
    order.hear_from(server)
    assert (order.state, order.status) == ("Paid", "running")
    assert_nothing_is_left_over(caplog)


@pytest.mark.parametrize("how", ["fails", "is given up"])
def test_after_a_failed_3d_secure_the_payment_is_cancelled_and_another_card_can_pay(order, server, caplog, how):
    order.pay("3d-secure")
    order.give_up() if how == "is given up" else server.become(*server.payments, "requires_payment_method")
    with refused("no-transition"):
        order.pay()
    order.hear_from(server)
    assert (order.state, server.payments[0]["status"]) == ("Review", "canceled")

    assert order.pay().state == ("Paid",)
    order.hear_from(server)
    assert_nothing_is_left_over(caplog)


def test_a_payment_that_succeeds_before_it_can_be_cancelled_counts(order, server, caplog):
    order.pay("3d-secure")
    order.give_up()
    server.become(*server.payments, "succeeded")
    order.hear_from(server)
    assert order.state == "Paid"
    assert_nothing_is_left_over(caplog)


def test_the_success_of_a_payment_that_the_order_does_not_know_waits_for_an_operator(order, server):
    order.pay()
    server.become(server.payments[0] | {"id": "pi_other"}, "succeeded")
    order.hear_from(server)
    assert Failure.objects.filter(open=True).count() == 1
