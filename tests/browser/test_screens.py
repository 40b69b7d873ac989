"""`ask_if`, `once` and screens of several forms in a browser, in Django's markup and in crispy's."""

import pytest
from django import forms
from django_select2.forms import Select2Widget
from playwright.sync_api import expect

from motive_django.forms import Page
from tests.browser import site
from tests.browser.wizards import URL, button, is_at, pick, press_and_load, shows
from tests.conftest import need
from tests.examples.test_site import AXE, FAULTS, tab_to

pytestmark = pytest.mark.once


class PetForm(forms.Form):
    kind = forms.ChoiceField(choices={"": "", "cat": "Cat", "dog": "Dog"}, widget=Select2Widget)
    is_trained = forms.BooleanField(required=False, help_text="By anyone.")
    school = forms.ChoiceField(choices={"home": "At home", "other": "Elsewhere"}, widget=forms.RadioSelect)
    town = forms.CharField()


class OwnerForm(forms.Form):
    name = forms.CharField(help_text="As on your passport.")
    contact = forms.ChoiceField(choices={"post": "By post", "phone": "By phone"}, widget=forms.RadioSelect)
    phone = forms.CharField()


def screen():
    chain = {"is_trained": {"kind": ["dog"]}, "school": {"is_trained": True}, "town": {"school": ["other"]}}
    owner = Page(OwnerForm, ask_if={"phone": {"contact": ["phone"]}})
    return {"Owner": [owner, Page(forms.formset_factory(PetForm), "pets", ask_if=chain)]}


@pytest.fixture(params=["django", "bootstrap"])
def look(request, wizard):
    if request.param == "bootstrap":
        wizard.use_bootstrap()


def asks(row, *expected):
    for text in ("Is trained", "By anyone.", "School", "Elsewhere", "Town"):
        expect(row.get_by_text(text)).to_be_visible(visible=text in expected)
    expect(row.get_by_label("Town")).to_be_visible(visible="Town" in expected)


@pytest.mark.parametrize(("look", "api"), [("django", None), ("bootstrap", "api-detail")], indirect=["look"])
def test_a_chain_of_questions_follows_the_answers_in_each_row_of_a_screen(wizard, look, api, person, alice):
    wizard.serve(screen(), api=api)
    page = person(alice).open(URL)
    rows = page.locator("[data-motive-row]")
    asks(rows.first)
    pick(page, "kind", "Dog")
    asks(rows.first, "Is trained", "By anyone.")
    page.get_by_label("Is trained").check()
    page.get_by_label("Elsewhere").check()
    asks(rows.first, "Is trained", "By anyone.", "School", "Elsewhere", "Town")

    button(page, "Add another").click()
    expect(rows).to_have_count(2)
    asks(rows.last)
    pick(page, "kind", "Dog")
    rows.last.get_by_label("Is trained").check()
    rows.last.get_by_label("Elsewhere").check()
    rows.last.get_by_label("Town").fill("Unasked")
    pick(page, "kind", "Cat")
    asks(rows.last)

    page.get_by_label("By post").check()
    press_and_load(page, "Next")
    errors = page.get_by_role("alert").get_by_role("link")
    expect(errors).to_have_text(["Name: This field is required.", "Row 1, Town: This field is required."])
    page.get_by_label("Name").fill("Ann")
    errors.last.click()
    page.keyboard.type("Oslo\n")
    expect(page.locator("dd")).to_have_text(
        ["Ann", "By post", "Dog", "Yes", "Elsewhere", "Oslo", "Cat"], ignore_case=True
    )


def test_a_once_field_is_never_in_the_browsers_storage_or_an_autosave(wizard, person, alice):
    checked = []

    class ContactForm(forms.Form):
        name = forms.CharField()
        captcha = forms.CharField(validators=[checked.append])

    wizard.serve({"Contact": Page(ContactForm, once=["captcha"])})
    hers, sent = person(alice), []
    hers.window.add_init_script("delete Crypto.prototype.subtle")  # so that the test can read what is stored
    page = shows(hers.open(URL), "saved")
    page.on("request", lambda request: "/api/" in request.url and sent.append(request.post_data))
    hers.network("down")
    page.get_by_label("Captcha").fill("secret")
    page.get_by_label("Name").fill("Ann")
    kept = shows(page, "offline").evaluate("JSON.stringify([localStorage, sessionStorage, history.state])")
    assert "Ann" in kept and "secret" not in kept
    hers.network(None)
    button(page, "Next").click()
    is_at(page, "Summary")
    assert checked == ["secret"]
    assert "Ann" in str(sent) and "secret" not in str(sent) + str(site.contexts) + page.content()


@pytest.mark.parametrize(("look", "has_script"), [("django", False), ("bootstrap", True)], indirect=["look"])
def test_a_screen_is_finished_by_keyboard_on_a_phone_and_axe_finds_nothing(wizard, look, has_script, person, alice):
    need(AXE.exists(), "axe-core")
    wizard.serve({"Owner": [screen()["Owner"][0], Page(forms.formset_factory(OwnerForm, extra=0), "others")]})
    hers = person(alice)
    if not has_script:  # axe itself needs JavaScript
        hers.window.route("**/*.js", lambda route: route.abort())
    hers.window.add_init_script(path=AXE)
    page = hers.window.new_page()
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(URL)
    with page.expect_navigation():
        tab_to(page, "Next", "\n")
    expect(page.get_by_role("alert")).to_be_focused()
    assert page.evaluate(FAULTS) == []
    tab_to(page, "Contact: This field is required.", "\n")
    expect(page.get_by_label("By post")).to_be_focused()
    page.keyboard.press("Space")
    with page.expect_navigation():
        tab_to(page, "Next", "\n")
    expect(page.get_by_role("alert")).to_be_focused()
    tab_to(page, "Name: This field is required.", "\n")
    page.keyboard.type("Ann\n")
    is_at(page, "Summary")
    assert page.evaluate(FAULTS) == []
    tab_to(page, "Submit", "\n")
    is_at(page, "Done")
