"""The page that confirms an action does only what the operator has seen and typed, and shows no hidden value."""

import re
from html import unescape

import pytest

from motive_django import Refused
from motive_django.services import ops
from motive_django.stores import failures
from tests.admin.test_admin import LIST, post, signed_in
from tests.admin.test_mistakes import lose_answer, send_again
from tests.support.operating import BY_SYSTEM
from tests.support.shop import Shop


@pytest.fixture
def operator(db):
    return signed_in("operator", *failures.ACTIONS)


@pytest.fixture
def shop(db):
    return Shop()


def test_a_stale_repair_that_is_confirmed_again_does_not_undo_a_payment(operator, shop):
    old = ops.stamp(ref := shop.open())
    paid = shop.pay()
    refusal = post(operator, "repair", ref, stamp=old, state="Checkout", context='{"note": "Knock.", "payment": ""}')
    assert "Knock." in refusal.text
    shown = {field.name: field.value() for field in refusal.context["form"]}
    assert "Repair: done." in send_again(operator, refusal, **shown).text
    assert (shop.load().state, shop.load().context) == (("Packing",), paid.context)


def test_a_stale_receipt_is_not_offered_for_another_claim(operator, shop):
    old = ops.stamp(ref := lose_answer(shop))
    ops.release_claim(ref, **BY_SYSTEM)
    with pytest.raises(Refused):
        shop.pay("silence")
    form = post(operator, "record_receipt", ref, stamp=old, receipt='{"id": "pay_1"}').context["form"]
    assert (form["receipt"].value(), form["reason"].value()) == (None, "Asked for by support.")


@pytest.mark.parametrize("action, answer", [("erase", "Perhaps this was done already."), ("pause", "has changed")])
def test_a_doubled_post_is_explained_and_not_offered_again(operator, shop, action, answer):
    ref = shop.open()
    data = {"ref": ref, "stamp": ops.stamp(ref), "reason": "Asked for."}
    first, second = (operator.post(f"{LIST}act/{action}/", data, follow=True).text for _ in range(2))
    assert ": done." in first and answer in second and 'class="confirm"' not in second
