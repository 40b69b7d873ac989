"""Fields that are validated exactly once, such as a captcha."""

import pytest
from django import forms
from django_recaptcha import client
from django_recaptcha.fields import ReCaptchaField

from motive_django import ChartError, Refused, on, services
from motive_django.forms import Back, Next, Page
from motive_django.models import DiaryEntry, Instance, SubmissionEntry
from tests.forms.conftest import chart_of
from tests.support.pages import Submit, Tab

spent = []


class TokenInput(forms.TextInput):
    """As reCAPTCHA's does, it posts under a name of its own, whatever the form's prefix."""

    def get_context(self, name, value, attrs):
        return super().get_context("g-token", value, attrs)

    def value_from_datadict(self, data, files, name):
        return data.get("g-token")


def spend(token):
    is_fresh = token.startswith("secret") and token not in spent
    spent.append(token)
    if not is_fresh:
        raise forms.ValidationError("Try again.")


def contact_form(widget):
    class ContactForm(forms.Form):
        name = forms.CharField()
        captcha = forms.CharField(validators=[spend], widget=widget)

    return ContactForm


@pytest.fixture(autouse=True)
def nothing_spent():
    spent.clear()


@pytest.fixture(params=[(TokenInput, "g-token"), (forms.TextInput, "captcha"), (forms.PasswordInput, "captcha")])
def kind(request):
    widget, name = request.param
    return chart_of({"Contact": Page(contact_form(widget), once=["captcha"])}), name


def stored():
    return str([*Instance.objects.values(), *DiaryEntry.objects.values(), *SubmissionEntry.objects.values()])


def test_it_is_validated_once_and_never_stored_or_shown(begin, kind):
    chart, name = kind
    page = begin(chart).fill({name: "secret-0"}, name="A").press("Save")
    assert spent == [] and "secret" not in stored() + page.response.text
    page.fill({name: "secret-1"}).press(Next)
    assert page.answers == {"contact.name": "A"}
    assert page.press(Back).press(Next).press(Submit).response.context["title"] == "Done"
    assert spent == ["secret-1"] and "secret" not in stored()


def test_a_wrong_or_missing_value_keeps_the_person_on_the_page(begin, kind):
    chart, name = kind
    page = begin(chart).fill(name="A").press(Next)
    assert page.errors == {"contact.captcha": ["This field is required."]}
    assert page.fill({name: "wrong"}).press(Next).errors == {"contact.captcha": ["Try again."]}
    assert spent == ["wrong"] and "wrong" not in page.response.text


def test_the_pass_ends_when_the_input_changes(begin, kind):
    chart, name = kind
    page = begin(chart).fill({name: "secret-1"}, name="A").press(Next)
    assert list(page.press("Change Contact").fill(name="B").press("Done").errors) == ["contact.captcha"]
    assert page.fill({name: "secret-2"}).press("Done").press(Submit).answers == {"contact.name": "B"}
    assert spent == ["secret-1", "secret-2"]


def test_a_client_sends_it_with_next(alice, kind):
    chart, name = kind
    token = services.start(chart, 1, actor=alice, context={"contact": {name: "secret-0"}}).token
    saved = services.autosave(chart, 1, actor=alice, context={"contact": {"name": "A", name: "secret-0"}}, token=token)
    assert saved.context.contact == {"name": "A"}
    with pytest.raises(Refused, match="required"):
        services.advance(chart, 1, Next(), actor=alice)
    services.advance(chart, 1, Next(), actor=alice, context={"contact": {"name": "A", name: "secret-1"}})
    with pytest.raises(Refused, match="required"):
        services.advance(chart, 1, Submit(), actor=alice, context={"contact": {"name": "B"}})
    assert spent == ["secret-1"] and "secret" not in stored()


def test_it_passes_through_a_payment(begin, transactional_db):
    charged = []
    pay = on(Submit, "Done").effect(lambda call: charged.append(call.submission["contact.name"].value) or "receipt")
    page = begin(chart_of({"Contact": Page(contact_form(forms.TextInput), once=["captcha"])}, pay))
    page.fill(name="A", captcha="secret-1").press(Next).press(Submit)
    assert (charged, spent) == (["A"], ["secret-1"])


def test_it_is_not_kept_for_someone_whose_session_has_ended(begin, kind, browser):
    chart, name = kind
    page = begin(chart).fill({name: "secret-1"}, name="Ada")
    browser.cookies.pop("sessionid")
    page.press(Next)
    assert "Ada" in page.text and "secret" not in page.response.text + str(dict(browser.session))


def test_a_formset_has_none():
    with pytest.raises(ChartError, match="`once` needs a single form"):
        Page(forms.formset_factory(contact_form(forms.TextInput)), once=["captcha"])


def test_a_real_recaptcha_is_asked_once(begin, settings, monkeypatch):
    asked = []
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "django_recaptcha"]
    # This stands in for Google, which a test cannot ask.
    monkeypatch.setattr(client, "submit", lambda **given: asked.append(given) or client.RecaptchaResponse(True))
    form = type("Guarded", (forms.Form,), {"name": forms.CharField(), "captcha": ReCaptchaField()})
    page = begin(chart_of({"Contact": Page(form, once=["captcha"])}))
    tab = Tab(page.client, page.url).press("Next", "contact", {"g-recaptcha-response": "solved"}, name="A")
    assert tab.press("Submit").heading == "Done"
    assert [given["recaptcha_response"] for given in asked] == ["solved"]


class OtherForm(forms.Form):
    city = forms.CharField()


def test_the_pass_is_kept_when_another_form_of_the_screen_has_an_error(begin):
    contact = Page(contact_form(forms.TextInput), once=["captcha"])
    page = begin(chart_of({"Contact": [contact, Page(OtherForm, "other")]}))
    assert list(page.fill(name="A", captcha="secret-1").press(Next).errors) == ["other.city"]
    assert page.fill(city="Oslo").press(Next).press(Submit).heading == "Done"
    assert spent == ["secret-1"]


def test_the_pass_is_kept_when_its_page_was_opened_from_a_later_one(begin):
    page = begin(chart_of({"Contact": Page(contact_form(forms.TextInput), once=["captcha"]), "Other": Page(OtherForm)}))
    page.fill(name="A", captcha="secret-1").press(Next).press("Contact").fill(name="B", captcha="secret-2").press(
        "Done"
    )
    assert page.fill(city="Oslo").press(Next).press("ToSummary").press(Submit).heading == "Done"
    assert spent == ["secret-1", "secret-2"]


def test_one_that_a_deploy_adds_is_asked_of_drafts_that_are_past_its_page(begin, visit):
    begin(chart_of({"Contact": Page(type("Open", (forms.Form,), {"name": forms.CharField()}))})).fill(name="A").press(
        Next
    )
    page = visit(chart_of({"Contact": Page(contact_form(forms.TextInput), once=["captcha"])}))
    assert page.press("ToSummary").heading == "Contact"
