"""A controlled input, which always shows what the Draft has, keeps what the person is typing."""

from decimal import Decimal

import pytest
from playwright.sync_api import expect

from motive_django import services
from tests.browser import charts
from tests.browser.charts import Quote
from tests.browser.test_draft import START, run

pytestmark = pytest.mark.once

INPUTS = """(paths) => {
    for (const path of paths) {
        const input = document.body.appendChild(Object.assign(document.createElement("input"), { name: path }));
        input.addEventListener("input", () => draft.edit(path, input.value));
        draft.subscribe(() => input.value === String(draft.get(path)) || (input.value = draft.get(path)));
    }
}"""


@pytest.fixture
def page(person, alice):
    page = person(alice).open("/blank/")
    page.evaluate(START, ["/quotes/one/", services.start(Quote, "one", actor=alice).owner.key, {}])
    page.evaluate(INPUTS, ["amount", "weight", "code", "line.price", "lines.0.price"])
    return page


def field(page, path):
    return page.locator(f"[name='{path}']")


def type_slowly(page, path, keys):
    """The server answers between one key and the next."""
    field(page, path).select_text()
    for key in keys:
        page.keyboard.press(key)
        run(page, "await draft.flush(); await draft.refresh()")


def stored(alice):
    return services.load(Quote, "one", actor=alice)


def test_a_pause_after_any_key_changes_nothing_that_is_typed(page, alice):
    typed = {"amount": "12.5", "weight": "1.05", "code": "ab c", "line.price": "3.25", "lines.0.price": "7.5"}
    for path, text in typed.items():
        type_slowly(page, path, text)
        expect(field(page, path)).to_have_value(text)
    context = stored(alice).context
    assert (context.amount, context.weight, context.code) == (Decimal("12.5"), 1.05, "AB C")
    assert [(line.key, str(line.price)) for line in (context.line, *context.lines)] == [
        ("only", "3.25"),
        ("first", "7.5"),
    ]
    assert page.evaluate("[draft.status, draft.changes]") == ["saved", []]


def test_the_servers_form_is_shown_once_the_person_goes_to_another_field(page):
    type_slowly(page, "amount", [*"12.", "Backspace"])
    expect(field(page, "amount")).to_have_value("12")
    type_slowly(page, "code", "ab")
    expect(field(page, "code")).to_have_value("ab")
    field(page, "amount").focus()
    expect(field(page, "code")).to_have_value("AB")


def test_a_colleagues_change_leaves_the_typed_text_or_conflicts_with_it(page, alice):
    def colleague_saves(**fields):
        services.autosave(Quote, "one", actor=alice, context=fields, token=stored(alice).token)

    page.clock.set_fixed_time(page.evaluate("Date.now()") / 1000)  # so that the value counts as being typed
    type_slowly(page, "amount", "12")
    colleague_saves(weight=2)
    page.keyboard.press(".")
    assert run(page, "return [await draft.flush(), draft.get('amount'), draft.get('weight')]") == ["saved", "12.", 2]

    colleague_saves(amount="50")
    assert run(page, "await draft.refresh(); return [draft.conflicts[0].mine, draft.conflicts[0].theirs]") == [
        "12.",
        "50",
    ]
    run(page, "draft.resolve('amount', 'theirs')")
    expect(field(page, "amount")).to_have_value("50")


def test_a_payment_goes_through_if_the_stored_value_means_what_was_typed(page):
    type_slowly(page, "amount", "12.")
    assert run(page, "return fire('Pay')") == "Paid"
    assert [call.context.amount for call in charts.charges] == [12]


def test_a_value_that_the_server_corrected_is_shown_before_it_is_paid_for(page):
    type_slowly(page, "code", "ab")
    assert run(page, "return [await fire('Pay'), draft.changes]") == ["conflict", [["code"]]]
    expect(field(page, "code")).to_have_value("AB")
    assert run(page, "draft.acknowledge(); return fire('Pay')") == "Paid"
