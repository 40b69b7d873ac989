"""A visitor's link to continue a draft later."""

import re
from copy import copy

import pytest
from django import forms
from django.test import Client

import motive_django as motive
from motive_django import on, services, visitors
from motive_django.forms import Next, Page
from motive_django.models import Instance
from motive_django.testing import PageClient
from tests.forms.conftest import chart_of
from tests.support.pages import Submit, serve

pytestmark = pytest.mark.django_db


class NameForm(forms.Form):
    name = forms.CharField()


@pytest.fixture
def chart(settings):
    settings.MOTIVE = {"PRINCIPAL": "motive_django.visitors.principal"}
    serve(settings, chart := chart_of({"Who": Page(NameForm)}))
    return chart


def device():
    return Client(enforce_csrf_checks=True)


def link_on(page):
    return re.search(r'href="http://testserver(/[^"]+\?resume=[^"]+)"', page.response.text)[1]


@pytest.fixture
def first(chart):
    return PageClient(device(), "/").press("Start").fill(name="Ada").press(Next)


def resumed(link):
    return PageClient(device(), link).press("Continue")


def can_open(page):
    statuses = [page.client.get(url).status_code for url in (page.url, f"/api{page.url}")]
    assert statuses in ([200, 200], [302, 404], [404, 404])
    return statuses == [200, 200]


def test_opening_it_grants_nothing_and_its_button_does(first):
    second = PageClient(device(), link_on(first))
    assert "Ada" not in second.response.text and second.client.get(first.url).status_code == 302
    assert second.press("Continue").answers == {"who.name": "Ada"} and second.url == first.url


def test_it_is_the_same_each_time_and_works_on_several_devices(first):
    link = link_on(first)
    second, third = resumed(link), resumed(link)
    second.press("Change Who").fill(name="Bea").press("Done")
    assert link == link_on(second) == f"{first.url}?resume={visitors.resume_token(Instance.objects.get().ref)}"
    assert [PageClient(page.client, page.url).answers["who.name"] for page in (first, third)] == ["Bea", "Bea"]


def test_it_opens_only_its_own_draft(first):
    other = PageClient(first.client, "/").press("Start")
    second = resumed(link_on(first))
    assert second.client.get(other.url).status_code == 302 and second.client.get("/api/").json()["results"] == []
    token = link_on(first).partition("=")[2]
    for url in (f"{other.url}?resume={token}", f"{first.url}?resume={token}x", f"{first.url}?resume=%00"):
        assert "no longer works" in PageClient(device(), url).text


def test_renewing_it_shuts_out_every_other_device(first):
    link = link_on(first)
    second, third = resumed(link), resumed(link)
    assert link_on(second.press("Replace it with a new link")) != link
    assert [can_open(page) for page in (first, second, third)] == [True, True, False]
    assert "no longer works" in PageClient(device(), link).text


@pytest.mark.parametrize("by_link", [False, True])
def test_submitting_ends_it_but_the_submitter_sees_the_result(first, by_link):
    link = link_on(first)
    second, third = resumed(link), resumed(link)
    assert (second if by_link else first).press(Submit).response.context["title"] == "Done"
    assert [can_open(page) for page in (first, second, third)] == [True, by_link, False]
    assert "no longer works" in PageClient(device(), link).text
    assert visitors.resume_token(Instance.objects.get().ref) is None


def test_logging_in_on_the_first_device_ends_it(first, alice):
    second = resumed(link := link_on(first))
    first.client.force_login(alice)
    assert not can_open(second) and "no longer works" in PageClient(device(), link).text


@pytest.mark.parametrize("logs_in_first", [False, True])
def test_a_user_on_another_device_takes_over_just_that_draft(chart, first, alice, logs_in_first):
    other = PageClient(first.client, "/").press("Start")
    client = device()
    if logs_in_first:
        client.force_login(alice)
    second = PageClient(client, link_on(first))
    assert [copy(second).press("Continue").answers, second.press("Continue").answers] == [{"who.name": "Ada"}] * 2
    client.force_login(alice)
    assert [can_open(page) for page in (first, second, other)] == [False, True, True]
    assert services.load(chart, first.url.strip("/"), actor=alice).owner == motive.Actor.of(alice)


def test_a_user_is_offered_none(chart, browser):
    assert "resume=" not in PageClient(browser, "/").press("Start").response.text


def test_whoever_pays_by_it_sees_the_receipt(chart, settings, transactional_db):
    serve(settings, chart_of({"Who": Page(NameForm)}, on(Submit, "Done").effect(lambda call: "receipt")))
    first = PageClient(device(), "/").press("Start").fill(name="Ada").press(Next)
    assert resumed(link_on(first)).press(Submit).response.context["title"] == "Done"


def test_a_draft_that_is_open_again_after_a_submission_has_a_new_link(chart, settings):
    serve(settings, chart_of({"Who": Page(NameForm)}, on(Submit, "Who")))
    first = PageClient(device(), "/").press("Start").fill(name="Ada").press(Next)
    second = resumed(old := link_on(first))
    new = link_on(first.press(Submit))
    assert "no longer works" in PageClient(device(), old).text and not can_open(second)
    assert resumed(new).value("name") == "Ada"
