"""Buttons that are pressed on a page which someone else has overtaken."""

from decimal import Decimal

import pytest
from django import forms
from playwright.sync_api import expect

import motive_django as motive
from motive_django import SYSTEM, on, services
from motive_django.forms import Page
from motive_django.services import ops
from tests.support.pages import Submit, Tab, wizard


class Reject(motive.Command):
    reason: str


class AmountForm(forms.Form):
    amount = forms.DecimalField()


@pytest.fixture
def tips(transactional_db, serve, alice):
    """The charges of a chart that stays payable, and whose context a payment does not change."""
    charged = []

    class Jar(motive.Chart):
        name = "jar"

        class Open(motive.State):
            transitions = [on(Submit).effect(lambda call: charged.append(call.key) or call.key)]

    services.start(Jar, 1, actor=alice)
    serve(Jar)
    return charged


def test_without_javascript_a_second_tab_does_not_pay_again_unawares(tips, browser):
    first, second = Tab(browser, "/1/"), Tab(browser, "/1/")
    assert [first.press("Submit").status for _click in range(2)] == [200, 200]
    refused = second.press("Submit")
    assert (refused.status, len(tips)) == (409, 1)
    assert (refused.press("Submit").status, len(tips)) == (200, 2)


@pytest.mark.once
@pytest.mark.parametrize("has_polled", [False, True])
def test_with_the_script_a_second_tab_does_not_pay_again_unawares(tips, window, log_in_as, alice, browser, has_polled):
    log_in_as(alice)
    tab = window.new_page()
    if not has_polled:
        tab.route(
            "**/api/1/", lambda r: r.fulfill(status=304) if "if-none-match" in r.request.headers else r.fallback()
        )
    with tab.expect_response("**/api/1/"):
        tab.goto("/1/")
    Tab(browser, "/1/").press("Submit")
    if has_polled:
        expect(tab.locator("[data-motive-news]")).to_be_visible()
    tab.get_by_role("button", name="Submit").click()
    expect(tab.get_by_role("alert")).to_contain_text("changed elsewhere")
    assert len(tips) == 1
    expect(tab.locator("input[name=position]")).to_have_value("2")
    tab.get_by_role("button", name="I have checked it").click()
    with tab.expect_response("**/send/"):
        tab.get_by_role("button", name="Submit").click()
    assert len(tips) == 2


def test_discard_shows_work_that_its_page_did_not_know_of(begin_with, alice):
    chart = wizard({"Price": Page(AmountForm, "price")})
    stale = begin_with(chart)
    stale.open().press(None, "price", amount="12")
    shown = stale.click("discard")
    assert (shown.status, shown.values["price-amount"]) == (409, ["12"])
    assert shown.click("discard").url == "/" and not services.instances(chart, actor=alice)


@pytest.mark.parametrize("meanwhile", ["answered", "paused", "being paid"])
def test_what_was_typed_for_a_command_that_is_no_longer_offered_is_given_back(
    transactional_db, serve, browser, alice, meanwhile
):
    answers = []

    def reject():
        answers.append(tab.press("Reject", "Reject", reason="Too dear."))
        return "receipt"

    class Review(motive.Chart):
        name = "review"

        class Open(motive.State):
            transitions = [on(Reject, "Over"), on(Submit, "Paid").effect(lambda call: reject())]

        class Over(motive.Final): ...

        class Paid(motive.Final): ...

    ref = services.start(Review, 1, actor=alice).ref
    serve(Review, forms={"Reject": None})
    tab = Tab(browser, "/1/")
    if meanwhile == "answered":
        services.advance(Review, ref, Reject(reason="First."), actor=alice), reject()
    elif meanwhile == "paused":
        ops.pause(ref, actor=SYSTEM, reason="A test."), reject()
    else:
        services.send(Review, ref, Submit(), actor=alice)
    [answer] = answers
    assert "Reason: “Too dear.” is not saved." in answer.text and 'http-equiv="refresh"' not in answer.html


@pytest.mark.parametrize("has_rows", [False, True])
def test_a_page_reads_all_the_digits_of_a_number_that_came_over_http(serve, client, alice, has_rows):
    client.force_login(alice)
    form = forms.formset_factory(AmountForm, extra=0) if has_rows else AmountForm
    serve(chart := wizard({"Price": Page(form, "price")}))
    typed = '{"amount": 12345678901234567.89}'
    price = '{"r": ' + typed + "}" if has_rows else typed
    body = '{"context": {"price": ' + price + "}}"
    assert client.patch("/api/1/", body, "application/json").status_code < 300
    Tab(client, "/1/").press("Next").press("Submit")
    [submission] = services.submissions(chart, 1, actor=alice)
    assert submission["price.r.amount" if has_rows else "price.amount"].value == Decimal("12345678901234567.89")
