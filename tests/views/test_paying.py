"""What a page with a button that submits or pays has shown by the time of the click."""

import pytest
from django import forms
from playwright.sync_api import expect
from pydantic import model_validator

import motive_django as motive
from motive_django import on, services
from motive_django.forms import Page
from tests.support.pages import Submit, Tab, wizard
from tests.support.servers import wait_until


class StayForm(forms.Form):
    nights = forms.IntegerField(initial=1)
    guests = forms.IntegerField(initial=2)
    scan = forms.FileField(required=False)


class Stay(motive.Context):
    stay: dict = {}
    scan: motive.Files = motive.files()
    total: int = 100

    @model_validator(mode="after")
    def price(self):
        object.__setattr__(self, "total", 100 * int(self.stay.get("nights") or 1))
        return self


class Pay(motive.Command):
    card: str = ""


def card_form(part):
    def form_for(snapshot):
        card = forms.CharField(required=False, **{part: f"Card to charge {snapshot.context.total}"})
        return type("CardForm", (forms.Form,), {"card": card})

    return form_for


@pytest.fixture
def charged():
    return []


@pytest.fixture
def booking(transactional_db, charged, alice):
    def charge(call):
        charged.append(call.context.total)
        return "receipt"

    class Booking(motive.Chart[Stay]):
        name = "booking"

        class Open(motive.State):
            editable = ["stay", "scan"]
            transitions = [on(Pay, "Paid").validate(Page(StayForm, "stay")).effect(charge)]

        class Paid(motive.Final): ...

    services.start(Booking, 1, actor=alice)
    return Booking


@pytest.fixture
def open_booking(window, log_in_as, serve, booking, alice):
    def open_page(**options):
        serve(booking, **options)
        log_in_as(alice)
        (tab := window.new_page()).goto("/1/")
        expect(tab.locator("[data-motive-status=saved]")).to_be_attached()
        return tab

    return open_page


def test_without_javascript_a_total_that_the_post_itself_changes_is_shown_first(booking, serve, browser, charged):
    serve(booking, forms={"Pay": card_form("label")})
    again = Tab(browser, "/1/").press("Pay", "stay", nights="3")
    assert (again.status, charged) == (409, []) and "Card to charge 300" in again.text
    assert (again.press("Pay").heading, charged) == ("Paid", [300])


@pytest.mark.once
@pytest.mark.parametrize("part", ["label", "help_text"])
def test_a_total_in_a_commands_form_is_never_out_of_date_when_paying(open_booking, charged, part):
    tab = open_booking(forms={"Pay": card_form(part)})
    tab.get_by_label("Nights").fill("3")
    if part == "label":
        tab.get_by_role("button", name="Show it as it is now").click()
    expect(tab.get_by_text("Card to charge 300")).to_be_visible()
    tab.get_by_role("button", name="Pay").click()
    expect(tab.get_by_role("heading", level=1)).to_have_text("Paid")
    assert charged == [300]


@pytest.mark.once
@pytest.mark.parametrize("command_forms", [{}, {"Pay": None}])
def test_a_total_that_arrives_after_the_click_is_not_charged(open_booking, charged, command_forms):
    tab, held = open_booking(forms=command_forms), []
    tab.route("**/api/1/?*", lambda route: held.append(route), times=1)
    tab.get_by_label("Nights").fill("3")
    tab.get_by_label("Scan").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"a"})
    tab.get_by_role("button", name="Pay").click()
    wait_until(lambda: tab.title() and held)[0].continue_()
    expect(tab.get_by_role("alert")).to_contain_text("changed elsewhere")
    assert charged == []
    tab.get_by_role("button", name="Pay").click()
    expect(tab.get_by_role("heading", level=1)).to_have_text("Paid")
    assert charged == [300]


@pytest.mark.once
def test_a_page_says_saved_only_when_its_initial_values_are_stored_too(open_booking, booking, alice):
    tab = open_booking()
    assert tab.locator("[data-motive-status]").text_content() == ""
    tab.get_by_label("Nights").fill("3")
    expect(tab.locator("[data-motive-status]")).to_have_text("Saved")
    assert services.load(booking, 1, actor=alice).context.stay == {"nights": "3", "guests": "2"}


def test_a_button_is_disabled_with_its_reason_while_a_guard_refuses_the_cleaned_answers(begin_with):
    submit = on(Submit, "Done").when(lambda step: step.context.clean["nights"] < 8, because="Stay a week at most.")
    form = type("Nights", (forms.Form,), {"nights": forms.IntegerField()})
    tab = begin_with(wizard({"Stay": Page(form, "stay", into="clean")}, submit)).press("Next", "stay", nights="7")
    for nights, is_refused in [("8", True), ("no number", False), ("7", False)]:
        tab.open("?page=Stay").click("done", "stay", nights=nights)
        summary = tab.open()
        assert [button["value"] for button in summary.buttons if "disabled" in button] == ["Submit"] * is_refused
        assert ("Stay a week at most." in summary.text) == is_refused
