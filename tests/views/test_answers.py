"""What the pages make of answers: their languages, their files, their words, and what is submitted."""

from copy import copy
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from django import forms
from django.contrib.auth.models import Group
from django.core.files.base import ContentFile
from django.core.management import call_command
from django.core.validators import FileExtensionValidator
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils.translation import pgettext
from phonenumber_field.formfields import PhoneNumberField
from rest_framework import serializers

import motive_django as motive
from motive_django import SYSTEM, ChartError, on, services
from motive_django.forms import Next, Page
from motive_django.models import Instance, StoredFile
from motive_django.testing import Crash, crash_at, drain, travel
from tests.support.pages import Submit, answers_on, speaking, wizard
from tests.support.refusals import refused


class Priced(forms.Form):
    amount = forms.DecimalField(localize=True)
    day = forms.DateField(required=False)
    moment = forms.SplitDateTimeField(required=False)


class PricedSerializer(serializers.Serializer):
    amount = serializers.DecimalField(8, 2, localize=True)


@pytest.fixture(autouse=True)
def thousands(settings):
    settings.USE_THOUSAND_SEPARATOR = True


def context_of(chart, actor):
    return services.load(chart, services.instances(chart, actor=actor)[0].id, actor=actor).context


@pytest.mark.parametrize("store", ["motive_django.stores.DjangoSnapshotStore", "testproject.encrypted.EncryptedStore"])
def test_each_input_is_read_in_the_language_and_time_zone_in_which_it_was_typed(start, alice, settings, store):
    settings.MOTIVE = {"SNAPSHOT_STORE": store}
    chart = wizard({"Price": Page(Priced, "price", into="terms")})
    with speaking("de", "Europe/Berlin"):
        page = start(chart).fill(amount="39,50").press(pgettext("motive", "Save"))
    with speaking("en-gb", "Europe/London"):
        page.open().fill(day="03/04/2030", moment=["03/04/2030", "09:00"]).press("Save")
    with speaking("en-us", "America/New_York"):
        assert page.open().value("amount") == "39,50" and "It means: 39.50" in page.text
        page.fill(moment_1="10:00").press(Next)
        assert answers_on(page) == ["39.50", "April 3, 2030", "April 3, 2030, 10 a.m."]
    with speaking("en-us", "Asia/Tokyo"):
        assert page.press(Submit).heading == "Done"
    context = context_of(chart, alice)
    assert context.terms == {"amount": "39.50", "day": "2030-04-03", "moment": "2030-04-03T10:00:00-04:00"}
    assert context.price == {"amount": "39,50", "day": "03/04/2030", "moment_0": "03/04/2030", "moment_1": "10:00"}
    assert ("Berlin" in Instance.objects.get().notes) == ("Django" in store)


def test_input_is_read_in_the_language_of_its_page_and_not_of_its_request(start, browser, alice):
    chart = wizard({"Price": Page(Priced, "price", into="terms")})
    with speaking("de", "Europe/Berlin"):
        page = start(chart)
    german = page.value("locale")
    assert page.fill(amount="39,50").press(Next).answers["price.amount"] == "39.50"
    for amount, locale, read in [("1,250", german, "1.250"), ("1,260", "de ../x", "1,260")]:
        headers = {"X-CSRFToken": browser.cookies["csrftoken"].value, "Motive-Locale": locale}
        body = {"context": {"price": {"amount": amount}}, "base": {"price": context_of(chart, alice).price}}
        assert browser.patch(f"/api{page.url}", body, "application/json", headers=headers).status_code == 200
        assert page.open().answers["price.amount"] == read


@pytest.mark.parametrize("form", [Priced, PricedSerializer])
def test_the_language_survives_an_export_and_errors_are_in_the_readers(transactional_db, alice, form, tmp_path):
    chart = wizard({"Price": Page(form, "price", into="terms")})
    with speaking("de"):
        services.start(chart, 1, actor=alice, context={"price": {"amount": "39,50"}})
        services.start(chart, 2, actor=alice, context={"price": {"amount": "viel"}})
    with (tmp_path / "export").open("w") as file:
        call_command("motive_export", stdout=file, verbosity=0)
    for id in (1, 2):
        services.discard(chart, id, actor=alice)
    call_command("motive_import", tmp_path / "export", verbosity=0)
    assert services.advance(chart, 1, Next(), actor=alice).context.terms["amount"] == "39.50"
    with refused("invalid-input") as caught:
        services.advance(chart, 2, Next(), actor=alice)
    assert "number" in caught.value.errors["price.amount"][0]


def test_input_from_before_its_page_existed_keeps_the_language_of_its_owners_next_step(db, alice):
    class Terms(motive.Context):
        price: dict = {}
        terms: dict = {}

    class Plain(motive.Chart[Terms]):
        name = "page-comes-later"

        class Price(motive.State):
            editable = ["price"]

    class Paged(motive.Chart[Terms]):
        name = Plain.name

        class Price(motive.State):
            transitions = [on(Next), on(Submit, "Done").validate(Page(Priced, "price", into="terms"))]

        class Done(motive.Final): ...

    with speaking("de"):
        services.start(Plain, 1, actor=alice, context={"price": {"amount": "39,50"}})
        services.advance(Paged, 1, Next(), actor=alice)
    with speaking("en-us"):
        assert services.advance(Paged, 1, Submit(), actor=alice).context.terms["amount"] == "39.50"


def test_input_that_came_with_a_payment_keeps_its_language_when_a_worker_finishes_the_step(transactional_db, alice):
    page = Page(Priced, "price")

    class Typed(motive.Context):
        price: dict = {}
        terms: dict = {}

    class chart(motive.Chart[Typed]):
        name, title = "paying", page.cleaned

        class Open(motive.State):
            editable = ["price"]
            transitions = [on(Submit, "Done").validate(page).effect(lambda call: "receipt")]

        class Done(motive.Final): ...

    services.start(chart, 1, actor=alice, context={"price": {"amount": "1"}})
    with speaking("de"), pytest.raises(Crash), crash_at("after_receipt"):
        services.send(chart, 1, Submit(), actor=alice, context={"price": {"amount": "39,50"}})
    with travel(timedelta(minutes=3)):
        drain()
    done = services.load(chart, 1, actor=alice)
    assert done.done and "Decimal('39.50')" in done.title


def test_the_summary_shows_cleaned_values_and_reads_only_the_chosen_rows(start, alice):
    class Asked(forms.Form):
        insured = forms.BooleanField(required=False, widget=forms.RadioSelect(choices=[(True, "Yes"), (False, "No")]))
        count = forms.IntegerField(required=False, initial=0)
        group = forms.ModelChoiceField(Group.objects.all())
        phone = PhoneNumberField(region="GB")

    group = Group.objects.create(name="Gardeners")
    chart = wizard({"Asked": Page(Asked, "asked", into="clean")})
    page = start(chart).fill(insured="No", count="", group=group, phone="020 7946 0000").press(Next)
    with CaptureQueriesContext(connection) as queries:
        assert answers_on(page.open()) == ["No", "", "Gardeners", "+442079460000"]
    assert all("WHERE" in query["sql"] for query in queries if "auth_group" in query["sql"])
    assert context_of(chart, alice).clean == {
        "insured": False,
        "count": None,
        "group": group.pk,
        "phone": "+442079460000",
    }


def test_an_answer_that_has_turned_invalid_since_it_was_submitted_is_still_shown(start):
    earliest = [date(2000, 1, 1)]

    class Dated(forms.Form):
        day = forms.DateField()

        def clean_day(self):
            if self.cleaned_data["day"] < earliest[0]:
                raise forms.ValidationError("Too early.")
            return self.cleaned_data["day"]

    page = start(wizard({"Day": Page(Dated, "dated")})).fill(day="2001-02-03").press(Next).press(Submit)
    earliest[0] = datetime.now(UTC).date()
    assert page.open().answers == {"dated.day": "Feb. 3, 2001"}


def test_a_form_whose_fields_depend_on_its_data_is_shown_with_them(start):
    class Place(forms.Form):
        country = forms.CharField()
        city = forms.ChoiceField()

        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.fields["city"].choices = {"oslo": "Oslo"} if self.data.get("country") == "NO" else {}

    page = start(wizard({"Place": Page(Place, "place")})).fill(country="NO").press("Save")
    assert page.press(Next).answers == {"place.country": "NO", "place.city": "Oslo"}


class Scans(forms.Form):
    scans = forms.FileField(validators=[FileExtensionValidator(["pdf"])])

    def clean_scans(self):
        file = self.cleaned_data["scans"]
        if (file.size, file.content_type, file.read()) != (4, "application/pdf", b"%PDF"):
            raise forms.ValidationError(f"{file.name} is no PDF file.")
        return file


def test_a_form_gets_every_stored_file_as_a_file_however_it_was_attached(transactional_db, start, browser, alice):
    chart = wizard({"Scans": Page(Scans, "documents")}, files={"scans": motive.files()})
    page = start(chart)
    id, headers = page.url.strip("/"), {"X-CSRFToken": browser.cookies["csrftoken"].value}
    answer = browser.post(f"/api/{id}/files/scans/", {"file": ContentFile(b"MZ", "a.exe")}, headers=headers)
    assert (answer.status_code, list(answer.json()["errors"])) == (422, ["scans"])
    for name, content, error in [("a.exe", b"%PDF", "is not allowed"), ("a.pdf", b"MZ!!", "a.pdf is no PDF file")]:
        files = [ContentFile(content, name), ContentFile(b"%PDF", "good.pdf")]
        for file in files:
            snapshot = services.attach(chart, snapshot_ref(alice, chart), "scans", file, actor=SYSTEM)
        assert error in copy(page).press(Next).text
        for file in snapshot.context.scans:
            services.detach(chart, id, "scans", file.key, actor=alice)
    assert page.fill(scans=ContentFile(b"%PDF", "good.pdf")).press(Next).heading == "Summary"


def snapshot_ref(owner, chart):
    return motive.Ref(services.instances(chart, actor=owner).get().ref)


def test_a_plain_post_keeps_the_joiners_and_spaces_in_a_files_name(start, alice):
    chart = wizard({"Scans": Page(Scans, "documents")}, files={"scans": motive.files()})
    name = "می\u200cشود 9.41\u202fAM 山田\u3000太郎.pdf"
    start(chart).fill(scans=ContentFile(b"%PDF", f"\u202e{name}")).press(Next)
    assert [file.name for file in services.load(chart, snapshot_ref(alice, chart), actor=alice).context.scans] == [name]


def test_one_refused_file_does_not_drop_those_sent_with_it(start, alice):
    chart = wizard({"Scans": Page(Scans, "documents")}, files={"scans": motive.files()})
    files = [ContentFile(b"%PDF", name) for name in ("first.pdf", "a.exe", "b.exe", "last.pdf")]
    page = start(chart).fill(scans=files).press(Next)
    assert page.response.status_code == 422 and "(a.exe)" in page.text and "(b.exe)" in page.text
    assert [file.name for file in context_of(chart, alice).scans] == ["first.pdf", "last.pdf"]


def test_a_password_is_never_stored():
    class Nested(forms.MultiWidget):
        def __init__(self):
            super().__init__([forms.TextInput, forms.PasswordInput])

    for widget in (forms.PasswordInput, Nested, forms.TextInput({"type": "password"})):
        form = type("Login", (forms.Form,), {"secret": forms.CharField(widget=widget)})
        for kind in (form, forms.formset_factory(form)):
            with pytest.raises(ChartError, match="secret is a password"):
                Page(kind, "login")

    class Late(forms.Form):
        def __init__(self, **arguments):
            super().__init__(**arguments)
            self.fields["secret"] = forms.CharField(widget=forms.PasswordInput)

    chart = wizard({"Login": Page(Late, "login")})
    with refused("internal-error") as caught:
        motive.fold(chart, motive.begin(chart).snapshot, Next())
    assert "secret is a password" in str(caught.value.__cause__)


class Asks(forms.Form):
    more = forms.BooleanField(required=False)


@pytest.mark.parametrize("has_effect", [True, False])
def test_a_skipped_page_is_kept_until_the_draft_is_submitted_and_then_left_out(transactional_db, alice, has_effect):
    given, declines = [], [True]

    def charge(call):
        given.append(call.context)
        if declines and declines.pop():
            raise motive.EffectDeclined("Declined.")
        return "receipt"

    pages = {
        "First": Page(Asks, "first"),
        "Second": Page(type("Both", (Asks, Scans), {}), "second", when=lambda step: step.context.first.get("more")),
        "Third": Page(Priced, "third", into="terms", when=lambda step: step.context.second.get("more")),
    }
    submit = on(Submit, "Done").effect(charge) if has_effect else on(Submit, "Done")
    chart, fire = wizard(pages, submit, {"scans": motive.files()}), services.send if has_effect else services.advance
    typed = {"first": {"more": "on"}, "second": {"more": "on"}, "third": {"amount": "1"}}
    services.start(chart, 1, actor=alice, context=typed)
    services.attach(chart, 1, "scans", ContentFile(b"%PDF", "a.pdf"), actor=alice)
    before = services.advance(chart, 1, Next(), actor=alice, context={"first": {}})
    assert before.state == ("Summary",) and before.context.scans and before.context.third
    if has_effect:
        with refused("effect-failed"):
            fire(chart, 1, Submit(), actor=alice)
        assert services.load(chart, 1, actor=alice).context == before.context
    given.append(fire(chart, 1, Submit(), actor=alice).context)
    assert all((one.second, one.third, one.terms, one.scans) == ({}, {}, None, ()) for one in given)
    assert StoredFile.objects.get().instance is None


def test_cleaned_gives_the_fields_that_are_valid_so_far(alice):
    page = Page(Priced, "price")
    chart = wizard({"Price": page}, title=page.cleaned)
    title = services.start(chart, actor=alice, context={"price": {"amount": "2.5", "day": "soon"}}).title
    assert title == str({"amount": Decimal("2.5"), "moment": None})
