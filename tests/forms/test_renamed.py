"""A deploy renames a form's field."""

from io import StringIO

import pytest
from django import forms
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command

from motive_django import ChartError, on, services
from motive_django.chart import registry
from motive_django.forms import Next, Page
from tests.forms.conftest import chart_of
from tests.support.pages import Submit


class OldForm(forms.Form):
    tel = forms.CharField(required=False)
    at = forms.SplitDateTimeField(required=False)
    scan = forms.FileField(required=False)


class NewForm(forms.Form):
    phone = forms.CharField(required=False)
    when = forms.SplitDateTimeField(required=False)
    photo = forms.FileField(required=False)


RENAMED = {"tel": "phone", "at": "when", "scan": "photo"}
ANSWERS = ["1", "Jan. 2, 2030, 3:04 a.m.", "a.txt"]


@pytest.fixture(params=[lambda form: form, forms.formset_factory], ids=["form", "formset"])
def deploy(request):
    return lambda form, **options: chart_of({"Contact": Page(request.param(form), **options)})


def filled(page):
    return page.fill(tel="1", at=["2030-01-02", "03:04"], scan=SimpleUploadedFile("a.txt", b"a"))


def test_stored_input_is_read_under_its_new_name(begin, visit, deploy):
    filled(begin(deploy(OldForm))).press("Save")
    assert list(visit(deploy(NewForm, renamed=RENAMED)).press(Next).answers.values()) == ANSWERS


def test_a_post_from_before_the_deploy_is_read_under_the_new_name(begin, visit, deploy):
    old_page = filled(begin(deploy(OldForm)).fill(tel="0").press("Save"))
    visit(deploy(NewForm, renamed=RENAMED))
    assert list(old_page.press(Next).answers.values()) == ANSWERS


def test_a_save_from_an_old_client_merges_with_the_new_name(alice):
    services.start(chart_of({"Contact": Page(OldForm)}), 1, actor=alice, context={"contact": {"tel": "1"}})
    new = chart_of({"Contact": Page(NewForm, renamed=RENAMED)})
    saved = services.autosave(new, 1, actor=alice, context={"contact": {"tel": "2"}}, base={"contact": {"tel": "1"}})
    assert saved.context.contact == {"phone": "2"}


def test_the_check_fails_on_input_that_no_field_reads(begin, deploy):
    begin(deploy(OldForm)).fill(tel="private").press("Save")
    registry.use(deploy(NewForm, renamed={"scan": "photo"}))
    out = StringIO()
    with pytest.raises(CommandError):
        call_command("motive_check", stdout=out, stderr=out)
    assert 'no field of the page "contact" reads the input "tel"' in out.getvalue() and "private" not in out.getvalue()
    registry.use(deploy(NewForm, renamed=RENAMED))
    call_command("motive_check", stdout=out, stderr=out)


@pytest.mark.parametrize(
    ("renamed", "message"), [({"tel": "phon"}, 'Did you mean "phone"'), ({"phone": "when"}, "is still a field")]
)
def test_a_mistake_is_named(renamed, message):
    with pytest.raises(ChartError, match=message):
        Page(NewForm, renamed=renamed)


def test_a_renamed_answer_is_no_change_between_submissions(alice):
    def resubmittable(form, **options):
        return chart_of({"Contact": Page(form, **options)}, on(Submit, "Contact"))

    services.start(old := resubmittable(OldForm), 1, actor=alice, context={"contact": {"tel": "1"}})
    for chart in (old, new := resubmittable(NewForm, renamed=RENAMED)):
        services.advance(chart, 1, Next(), actor=alice)
        services.advance(chart, 1, Submit(), actor=alice)
    second = services.submissions(new, 1, actor=alice)[1]
    assert (second["contact.phone"].value, second.changes) == ("1", ())
