"""A page that is posted to another version of its chart keeps its input, or gives it back."""

import pytest
from django import forms

from motive_django import services
from motive_django.forms import Page
from tests.support.pages import wizard


def version(number, state="About", field="about", name="tel", upgrade=None):
    form = type("Form", (forms.Form,), {"name": forms.CharField(), name: forms.CharField(required=False)})
    return wizard({state: Page(form, field)}, version=number, upgrades={1: upgrade} if upgrade else {})


def stored(chart, actor):
    return dict(services.snapshots(chart, services.instances(chart, actor=actor))[0].context)


@pytest.mark.parametrize("command", [None, "Next"])
def test_input_is_saved_after_its_state_was_renamed(begin_with, serve, alice, command):
    tab = begin_with(version(1))
    serve(new := version(2, state="Contact", upgrade=lambda state, context: (["Contact"], context)))
    after = tab.press(command, "about", name="Ada")
    assert (after.status, after.heading) == (409 if command else 200, "Contact")
    assert after.values["about-name"] == ["Ada"] and stored(new, alice) == {"about": {"name": "Ada"}}


@pytest.mark.parametrize("command", [None, "Next"])
def test_input_is_given_back_if_no_form_takes_it_any_more(begin_with, serve, alice, command):
    tab = begin_with(version(1))
    serve(new := version(1, name="phone"))
    after = tab.press(command, "about", name="Ada", tel="0123")
    assert after.status == 409 and "Tel: “0123” is not saved." in after.text
    assert stored(new, alice) == {"about": {"name": "Ada"}}
    serve(version(2, field="contact", upgrade=lambda state, context: (state, {"contact": context["about"]})))
    after = tab.press(command, "about", name="Augusta")
    assert after.status == 409 and "Name: “Augusta” is not saved." in after.text


def test_a_process_of_the_version_before_gives_the_input_back_with_a_way_to_send_it_again(begin_with, serve, alice):
    tab = begin_with(new := version(2, upgrade=lambda state, context: (state, context)))
    serve(version(1))
    lost = tab.press("Next", "about", name="Ada")
    assert (lost.status, lost.answers) == (409, ["Ada"])
    serve(new)
    assert lost.click("restore").press("Next").answers == ["Ada", ""]
