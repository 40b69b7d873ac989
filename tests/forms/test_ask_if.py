"""A field that is asked only after a certain answer."""

import pytest
from django import forms
from django.contrib.auth.models import Group, User
from django.core.files.uploadedfile import SimpleUploadedFile

from motive_django import ChartError, on, services
from motive_django.forms import Next, Page
from tests.forms.conftest import chart_of
from tests.support.pages import Submit


class ApplicantForm(forms.Form):
    kind = forms.ChoiceField(choices={"person": "A person", "company": "A company"})
    number = forms.IntegerField()
    is_charity = forms.BooleanField(required=False)
    proof = forms.FileField()


ASK_IF = {"proof": {"is_charity": True}, "number": {"kind": ["company"]}, "is_charity": {"kind": ["company"]}}


def applying():
    return chart_of({"Applicant": Page(ApplicantForm, ask_if=ASK_IF)})


def test_a_field_is_required_only_while_it_is_asked(begin):
    page = begin(applying()).fill(kind="company").press(Next)
    assert list(page.errors) == ["applicant.number"]
    assert list(page.fill(is_charity=True).press(Next).errors) == ["applicant.number", "applicant.proof"]
    # The box is still ticked, but it is no longer asked, so neither is what depends on it.
    assert page.fill(kind="person", number="not checked").press(Next).answers == {"applicant.kind": "A person"}


def test_the_input_of_a_field_that_is_not_asked_is_kept_until_the_submission(begin, alice):
    chart = applying()
    page = begin(chart).fill(kind="company", number=12, is_charity=True, proof=SimpleUploadedFile("proof.txt", b"x"))
    page.press(Next).press("Change Applicant").fill(kind="person").press("Done")
    page.press("Change Applicant").fill(kind="company").press("Done")
    assert list(page.answers.values()) == ["A company", "12", "yes", "proof.txt"]
    page.press("Change Applicant").fill(kind="person").press("Done").press(Submit)
    assert page.answers == {"applicant.kind": "A person"}
    assert dict(services.load(chart, 1, actor=alice).context) == {"applicant": {"kind": "person"}, "proof": ()}


def test_an_effect_is_not_given_what_was_not_asked(alice, transactional_db):
    seen = []
    pay = on(Submit, "Done").effect(lambda call: seen.append(call.context.applicant) or "receipt")
    chart = chart_of({"Applicant": Page(ApplicantForm, ask_if=ASK_IF)}, pay)
    services.start(chart, 1, actor=alice, context={"applicant": {"kind": "person", "number": "12"}})
    services.advance(chart, 1, Next(), actor=alice)
    assert services.send(chart, 1, Submit(), actor=alice).context.applicant == {"kind": "person"}
    assert seen == [{"kind": "person"}]


def test_each_row_of_a_formset_has_its_own_questions(alice):
    chart = chart_of({"Partners": Page(forms.formset_factory(ApplicantForm), ask_if=ASK_IF)})
    rows = {"a": {"kind": "person", "number": "x"}, "b": {"kind": "company", "number": "2"}, "blank": {"number": "3"}}
    services.start(chart, 1, actor=alice, context={"partners": rows})
    services.advance(chart, 1, Next(), actor=alice)
    done = services.advance(chart, 1, Submit(), actor=alice)
    assert done.context.partners == {"a": {"kind": "person"}, "b": {"kind": "company", "number": "2"}, "blank": {}}
    paths = [answer.path for answer in services.submissions(chart, 1, actor=alice)[0].answers]
    assert paths == ["partners.a.kind", "partners.b.kind", "partners.b.number", "partners.b.is_charity"]


def test_clean_sees_it_as_blank_and_may_work_it_out(alice):
    class AddressForm(forms.Form):
        home = forms.CharField()
        is_same = forms.BooleanField(required=False)
        billing = forms.CharField()

        def clean(self):
            assert self.cleaned_data["billing"] == ""
            return self.cleaned_data | {"billing": self.cleaned_data["home"]}

    seen, page = [], Page(AddressForm, ask_if={"billing": {"is_same": False}})
    chart = chart_of({"Address": page}, on(Submit, "Done").in_transaction(lambda step: seen.append(page.cleaned(step))))
    services.start(chart, 1, actor=alice, context={"address": {"home": "Here", "is_same": "on", "billing": "There"}})
    services.advance(chart, 1, Next(), actor=alice)
    services.advance(chart, 1, Submit(), actor=alice)
    assert seen == [{"home": "Here", "is_same": True, "billing": "Here"}]


@pytest.fixture
def editing(alice, begin):
    """A page for alice's own row, which asks for her address and groups only if she is staff."""

    def editing(*, is_staff):
        User.objects.filter(pk=alice.pk).update(is_staff=is_staff, email="a@example.org")
        alice.groups.add(Group.objects.create(name="Clerks"))
        form = forms.modelform_factory(User, fields=["first_name", "is_staff", "email", "groups"])
        ask_if = {"email": {"is_staff": True}, "groups": {"is_staff": True}}
        page = Page(form, instance=lambda step: step.owner.user, ask_if=ask_if)
        return begin(chart_of({"Account": page}, on(Submit, "Done").in_transaction(page.save)))

    return editing


def row_of(user):
    user.refresh_from_db()
    return user.first_name, user.email, user.groups.count()


def test_a_column_is_cleared_when_the_person_changes_what_it_depends_on(editing, alice):
    page = editing(is_staff=True).fill(is_staff=False, email="other@example.org").press(Next)
    assert page.answers["account.email"] == "" and "Changed from “a@example.org”" in page.text
    page.press(Submit)
    assert row_of(alice) == ("", "", 0)


def test_a_column_that_was_not_asked_from_the_start_is_left_alone(editing, alice):
    page = editing(is_staff=False).fill(first_name="A", email="other@example.org").press(Next)
    assert "account.email" not in page.answers
    page.press(Submit)
    assert row_of(alice) == ("A", "a@example.org", 1)


@pytest.mark.parametrize(
    ("form", "ask_if", "message"),
    [
        (ApplicantForm, {"numbr": {"kind": ["company"]}}, '`ask_if` names "numbr", which is not a field. Did you mean'),
        (ApplicantForm, {"number": {"knd": ["company"]}}, '`ask_if` names "knd"'),
        (ApplicantForm, {"number": {"kind": ["Company"]}}, 'which is no option of "kind". It has person, company'),
        (ApplicantForm, {"number": "kind"}, "write `ask_if` as in"),
        (ApplicantForm, {"number": {"kind": ["x"]}, "kind": {"number": [1]}}, "depend on each other"),
    ],
)
def test_a_mistake_is_named(form, ask_if, message):
    with pytest.raises(ChartError, match=message):
        Page(form, ask_if=ask_if)


def test_a_typed_answer_counts_without_its_spaces(begin):
    form = type("Typed", (forms.Form,), {"answer": forms.CharField(), "why": forms.CharField()})
    page = begin(chart_of({"Own": Page(form, ask_if={"why": {"answer": ["yes"]}})}))
    assert list(page.fill(answer="yes ").press(Next).errors) == ["own.why"]
