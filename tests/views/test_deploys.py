"""A page that is posted to another version of its chart keeps its input, or gives it back."""

from copy import copy

import pytest
from django import forms

from motive_django import services
from motive_django.forms import Page
from tests.support.pages import answers_on, wizard


def version(number, state="About", field="about", name="tel", upgrade=None):
    form = type("Form", (forms.Form,), {"name": forms.CharField(), name: forms.CharField(required=False)})
    return wizard({state: Page(form, field)}, version=number, upgrades={1: upgrade} if upgrade else {})


def stored(chart, actor):
    return dict(services.snapshots(chart, services.instances(chart, actor=actor))[0].context)


@pytest.mark.parametrize(("button", "status"), [("Save", 200), ("Next", 409)])
def test_input_is_saved_after_its_state_was_renamed(start, serve, alice, button, status):
    page = start(version(1))
    serve(new := version(2, state="Contact", upgrade=lambda state, context: (["Contact"], context)))
    page.fill(name="Ada").press(button)
    assert (page.response.status_code, page.heading) == (status, "Contact")
    assert page.value("name") == "Ada" and stored(new, alice) == {"about": {"name": "Ada"}}


@pytest.mark.parametrize("button", ["Save", "Next"])
def test_input_is_given_back_if_no_form_takes_it_any_more(start, serve, alice, button):
    old = start(version(1))
    serve(new := version(1, name="phone"))
    after = copy(old).fill(name="Ada", tel="0123").press(button)
    assert after.response.status_code == 409 and "Tel: “0123” is not saved." in after.text
    assert stored(new, alice) == {"about": {"name": "Ada"}}
    serve(version(2, field="contact", upgrade=lambda state, context: (state, {"contact": context["about"]})))
    after = old.fill(name="Augusta").press(button)
    assert after.response.status_code == 409 and "Name: “Augusta” is not saved." in after.text


def test_a_process_of_the_version_before_gives_the_input_back_with_a_way_to_send_it_again(start, serve, alice):
    page = start(new := version(2, upgrade=lambda state, context: (state, context)))
    serve(version(1))
    page.fill(name="Ada").press("Next")
    assert (page.response.status_code, answers_on(page)) == (409, ["Ada"])
    serve(new)
    page.press("Open it again, with what you typed").press("Next")
    assert page.answers == {"about.name": "Ada", "about.tel": ""}
