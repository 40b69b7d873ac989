"""Applying again: a draft that begins with the input of another instance."""

import pytest
from django import forms
from django.contrib.auth.models import User
from django.core.files.uploadedfile import SimpleUploadedFile

import motive_django as motive
from motive_django import SYSTEM, Refused, on, services
from motive_django.forms import Next, Page
from motive_django.models import Instance, StoredFile
from motive_django.services import ops
from motive_django.testing import drain
from tests.forms.conftest import chart_of
from tests.support.pages import Submit, speaking

AGAIN = "Start a new one with these answers"


class ProjectForm(forms.Form):
    amount = forms.DecimalField(localize=True)
    plan = forms.FileField()


class Graded(motive.Context):
    grade: int = 0


@pytest.fixture
def chart():
    return chart_of({"Project": Page(ProjectForm)}, on(Submit, "Done").assign(lambda step: {"grade": 5}), Graded)


@pytest.fixture
def submitted(chart, begin):
    page = begin(chart)
    assert AGAIN not in page.text
    with speaking("de"):
        page = page.press("Save").fill(amount="39,50", plan=SimpleUploadedFile("plan.txt", b"the plan")).press(Next)
    return page.press(Submit)


def test_the_page_of_a_submission_offers_a_copy_of_its_input_and_files(chart, submitted, alice):
    page = submitted.press(AGAIN)
    copy = services.load(chart, page.url.strip("/"), actor=alice)
    assert (copy.state, copy.context.grade, copy.checks) == (("Project",), 0, "")
    assert services.submissions(chart, copy.id, actor=alice) == []
    assert page.press(Next).answers == {"project.amount": "39.50", "project.plan": "plan.txt"}


def test_the_copy_keeps_its_files_when_the_original_goes(chart, submitted, alice):
    original = services.load(chart, 1, actor=alice)
    copy = services.start(chart, actor=alice, copy_of=1)
    ops.purge(original.ref, actor=SYSTEM, reason="A test")
    drain()
    with services.open_attachment(chart, copy.id, copy.context.plan[0].key, actor=alice) as file:
        assert file.read() == b"the plan"


def test_a_repeat_makes_one_copy_and_leaves_no_file_behind(chart, submitted, alice, tmp_path):
    ids = {services.start(chart, actor=alice, copy_of=1, request_id="again").id for _ in range(2)}
    assert (len(ids), Instance.objects.count(), StoredFile.objects.count()) == (1, 2, 2)
    assert len(list((tmp_path / "motive").iterdir())) == 2


def test_context_is_applied_on_top(chart, submitted, alice):
    copy = services.start(chart, actor=alice, copy_of=1, context={"project": {"amount": "1"}})
    assert copy.context.project == {"amount": "1"} and len(copy.context.plan) == 1


def test_only_the_owner_and_editors_may_copy(chart, alice, bob, django_user_model):
    chart.shared, chart.can_start, chart.viewers = True, lambda actor: True, lambda step: bob
    id = services.start(chart, actor=alice).id
    for actor, code in [(bob, "forbidden"), (django_user_model.objects.create_user("other"), "not-found")]:
        with pytest.raises(Refused, match=code):
            services.start(chart, actor=actor, copy_of=id)


def test_nothing_is_copied_into_another_tenant(chart, alice, settings):
    one, other = motive.Role("one"), motive.Role("other")
    settings.MOTIVE = {"ROLES": lambda actor: [one, other]}
    chart.tenanted, chart.can_start = True, lambda actor: True
    id = services.start(chart, actor=alice, tenant=one, context={"project": {"amount": "1"}}).id
    assert services.start(chart, actor=alice, tenant=one, copy_of=id).context.project == {"amount": "1"}
    with pytest.raises(Refused, match="not-found"):
        services.start(chart, actor=alice, tenant=other, copy_of=id)


def test_changes_to_a_stored_row_are_not_copied(alice):
    page = Page(forms.modelform_factory(User, fields=["first_name"]), instance=lambda step: step.owner.user)
    chart = chart_of({"Account": page})
    services.start(chart, 1, actor=alice, context={"account": {"first_name": "Old"}})
    assert services.start(chart, actor=alice, copy_of=1).context.account == {}
