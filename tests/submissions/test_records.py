"""What was submitted stays as it was, whatever becomes of the forms and the rows."""

from dataclasses import replace
from datetime import date

import pytest
from django import forms
from django.contrib.auth.models import Group
from django.core.files.base import ContentFile

import motive_django as motive
from motive_django import assigned, on, services
from motive_django.forms import Back, Next, Page, Wizard
from motive_django.models import Instance
from tests.submissions.kit import Pay, set_price
from tests.support.pages import Submit, Tab, wizard


def form_with(**fields):
    return type("Form", (forms.Form,), fields)


def test_a_chosen_row_that_is_deleted_and_a_question_that_is_replaced_still_show_as_submitted(begin_with):
    team = Group.objects.create(name="Poets")
    form = form_with(team=forms.ModelChoiceField(Group.objects.all()), why=forms.CharField(label="Why us?"))
    tab = begin_with(wizard({"Team": Page(form, "team")}))
    done = tab.press("Next", "team", team=team.pk, why="Because").press("Submit")
    team.delete()
    del form.base_fields["why"]
    form.base_fields["how"] = forms.CharField(label="How so?")
    done = done.open()
    assert done.answers == ["Poets", "Because"] and "Why us?" in done.text and "How so?" not in done.text


@pytest.mark.parametrize(("amount", "moved_to", "shown"), [(50, 10, ["50"]), (500, 1000, ["500", "Audited"])])
def test_a_threshold_that_moves_changes_no_submitted_page(begin_with, amount, moved_to, shown):
    threshold = [100]
    first = Page(form_with(amount=forms.IntegerField()), "first")
    is_large = lambda step: first.cleaned(step).get("amount", 0) > threshold[0]
    audit = Page(form_with(audit=forms.CharField()), "audit", when=is_large)
    tab = begin_with(wizard({"First": first, "Audit": audit})).press("Next", "first", amount=amount)
    done = (tab.press("Next", "audit", audit="Audited") if tab.heading == "Audit" else tab).press("Submit")
    threshold[0] = moved_to
    assert done.open().answers == shown


def test_pages_that_a_deploy_adds_or_removes_do_not_change_what_was_submitted(begin_with, serve):
    one, two, new = (Page(form_with(text=forms.CharField()), name) for name in ("one", "two", "new"))
    new = replace(new, when=lambda step: step.context.two["asked only since the deploy"])
    tab = begin_with(old := wizard({"One": one, "Two": two}))
    done = tab.press("Next", "one", text="1").press("Next", "two", text="2").press("Submit")
    upgrades = {1: lambda state, context: (state, {"two": context["two"]})}
    serve(wizard({"Two": two, "New": new}, version=old.version + 1, upgrades=upgrades))
    assert done.open().answers == ["1", "2"] and "New" not in done.open().text


class Health(motive.Context):
    about: dict = {}
    health: dict = {}
    letter: motive.Files = motive.files()


class Accept(motive.Command): ...


ABOUT = Page(form_with(kind=forms.ChoiceField(choices={"ill": "Ill", "well": "Well"})), "about")
HEALTH = Page(
    form_with(details=forms.CharField(), letter=forms.FileField(required=False)),
    "health",
    when=lambda step: ABOUT.cleaned(step).get("kind") == "ill",
)


def reviewed_by(reviewer, *, has_wizard=True):
    class WithWizard(Wizard):
        pages = {"About": ABOUT, "Health": HEALTH}
        submit = [on(Submit, "Review")]

    class ByHand(motive.State):
        class About(motive.State):
            editable = ["about"]
            transitions = [on(Next, "Health").validate(ABOUT).when(HEALTH.applies), on(Next, "Last").validate(ABOUT)]

        class Health(motive.State):
            editable = ["health", "letter"]
            transitions = [on(Next, "Last").validate(HEALTH), on(Back, "About")]

        class Last(motive.State):
            editable = ["last"]
            transitions = [on(Submit, "Review").validate(Page(form_with(), "last")), on(Back, "Health")]

    class Answers(Health):
        last: dict = {}

    class Application(motive.Chart[Answers]):
        name, shared, can_start = "application", True, lambda actor: True
        Drafting = WithWizard if has_wizard else ByHand

        class Review(motive.State):
            assignees = lambda step: reviewer
            transitions = [on(Accept, "Accepted").allow(assigned)]

        class Accepted(motive.Final): ...

    return Application


def test_a_choice_that_is_retired_hides_no_page_from_the_reviewer(begin_with, client, bob, monkeypatch):
    tab = begin_with(reviewed_by(bob)).press("Next", "about", kind="ill").press("Next", "health", details="Flu")
    url = tab.press("Submit").url
    monkeypatch.setattr(ABOUT.form.base_fields["kind"], "choices", {"well": "Well"})
    client.force_login(bob)
    assert Tab(client, url).answers == ["Ill", "Flu", ""]


@pytest.mark.parametrize("has_wizard", [True, False])
def test_a_page_that_no_longer_applies_does_not_reach_a_reviewer(transactional_db, begin_with, client, bob, has_wizard):
    tab = begin_with(reviewed_by(bob, has_wizard=has_wizard)).press("Next", "about", kind="ill")
    tab = tab.press("Next", "health", details="Secret", letter=ContentFile(b"secret", "letter.txt")).press("Back")
    [file] = [link for link in tab.links if "file=" in link]
    url = tab.press("Back").press("Next", "about", kind="well").press("Submit").url
    client.force_login(bob)
    assert client.get(f"/api{url}").json()["state"] == ["Review"]
    for address in (url, f"/api{url}", f"/api{url}submissions/"):
        assert "Secret" not in (text := client.get(address).text) and "letter.txt" not in text
    assert client.get(url + file).status_code == 404


def test_a_paid_summary_keeps_its_price(begin_with, hall):
    class Priced(forms.Form):
        price = forms.DecimalField(required=False)

        def clean_price(self):
            hall.refresh_from_db()
            return hall.amount

    chart = wizard({"Price": Page(Priced, "price")}, on(Pay, "Done").effect(lambda call: "receipt"))
    done = begin_with(chart).press("Next").press("Pay")
    set_price(200)
    assert done.open().answers == ["20.00"]


def test_a_title_keeps_a_date_that_has_passed_since(alice, bob):
    today = [date(2030, 1, 1)]

    def has_not_passed(day):
        if day < today[0]:
            raise forms.ValidationError("It has passed.")

    page = Page(form_with(day=forms.DateField(validators=[has_not_passed])), "about")

    class Dated(motive.Chart[Health]):
        name, title = "dated", lambda step: page.cleaned(step)["day"].isoformat()

        class Drafting(Wizard):
            pages = {"Day": page}
            submit = [on(Submit, "Waiting")]

        class Waiting(motive.State):
            transitions = [on(Accept, "Accepted")]

        class Accepted(motive.Final): ...

    services.start(Dated, 1, actor=alice, context={"about": {"day": "2030-06-01"}})
    for command in (Next, Submit):
        services.advance(Dated, 1, command(), actor=alice)
    today[0] = date(2031, 1, 1)
    services.advance(Dated, 1, Accept(), actor=alice)
    assert Instance.objects.get().title == "2030-06-01"


def test_opening_a_finished_instance_runs_no_validator_and_builds_no_form(begin_with, browser):
    calls = []

    class Voucher(forms.Form):
        code = forms.CharField(validators=[calls.append])

        def __init__(self, **arguments):
            calls.append("built")
            super().__init__(**arguments)

    first = Page(Voucher, "first", into="clean")
    second = Page(Voucher, "second", when=lambda step: first.cleaned(step))
    tab = begin_with(wizard({"First": first, "Second": second}, title=first.cleaned))
    done = tab.press("Next", "first", code="A").press("Next", "second", code="B").press("Submit")
    calls.clear()
    assert done.open().answers == ["A", "B"]
    assert [browser.get(url).status_code for url in ("/", f"/api{done.url}", f"/api{done.url}submissions/")] == [
        200
    ] * 3
    assert calls == []
