"""Going through a wizard again."""

import pytest
from django import forms
from django.db import transaction

import motive_django as motive
from motive_django import SYSTEM, on, services
from motive_django.chart import drawing
from motive_django.forms import Next, Page, ToSummary, Wizard
from motive_django.models import Failure
from motive_django.testing import drain
from tests.submissions.kit import Pay, Submit, at_summary, charging, commands_on, set_price, tickets
from tests.submissions.test_records import form_with
from tests.support.refusals import refused

pytestmark = pytest.mark.usefixtures("hall")


class Trail(motive.Context):
    a: dict = {}
    b: dict = {}
    c: dict = {}
    trail: str = ""


def leave(mark):
    return [motive.assign(lambda step: {"trail": step.context.trail + mark})]


def marked(name):
    return type(name, (motive.State,), {"entry": leave(name[0]), "exit": leave(name[0].lower())})


Text = form_with(text=forms.CharField(max_length=5, required=False))


class Walk(motive.Chart[Trail]):
    name = "walk"

    class Drafting(Wizard):
        pages = {
            "A": Page(Text, "a"),
            "B": Page(Text, "b", when=lambda step: step.context.a.get("text") != "skip"),
            "C": Page(Text, "c"),
        }
        A, B, C, Summary = map(marked, ("A", "B", "C", "Summary"))


@pytest.mark.parametrize(
    ("first", "edit", "trail", "state"),
    [
        ("x", {}, "", "Summary"),
        ("x", {"c": {"text": "new"}}, "sCcS", "Summary"),
        ("x", {"b": {"text": "new"}, "c": {"text": "new"}}, "sBbCcS", "Summary"),
        ("x", {"a": {"text": "new"}, "c": {"text": "too long"}}, "sAaBbC", "C"),
        ("x", {"a": {"text": "skip"}}, "sAaCcS", "Summary"),
        ("skip", {"a": {"text": "x"}}, "sAaB", "B"),
        ("skip", {"a": {"text": "x"}, "b": {"text": "given"}}, "sAaBbCcS", "Summary"),
    ],
)
def test_it_goes_back_to_the_first_page_that_has_changed_and_on_as_next_would(alice, first, edit, trail, state):
    draft = services.start(Walk, 1, actor=alice, context={"a": {"text": first}})
    while draft.state != ("Summary",):
        draft = services.advance(Walk, 1, Next(), actor=alice)
    after = services.advance(Walk, 1, ToSummary(), actor=alice, context=edit)
    assert (after.context.trail.removeprefix(draft.context.trail), after.state) == (trail, (state,))
    assert after.position == draft.position + 1


def test_from_a_page_it_goes_on_as_far_as_there_are_answers_and_a_save_never_fires_it(alice):
    services.start(Walk, 1, actor=alice, context={"a": {"text": "x"}, "b": {"text": "y"}})
    with refused("state-reserved"):
        services.autosave(Walk, 1, actor=alice, state="C", base={})
    assert services.advance(Walk, 1, ToSummary(), actor=alice).state == ("C",)


def test_it_has_no_button_on_a_page_and_is_not_drawn(begin_with):
    assert commands_on(begin_with(Walk)) == ["Next"]
    assert "ToSummary" not in drawing.mermaid(Walk._machine)


def test_a_submit_with_no_effect_goes_on_if_only_the_persons_own_answers_have_changed(alice):
    at_summary(chart := tickets(on(Submit, "Done"), has_total=False), alice)
    done = services.advance(chart, 1, Submit(), actor=alice, context={"seats": {"count": "8"}}, request_id="r")
    assert (done.done, done.context.booked["count"]) == (True, 8)
    assert [step.event for step in services.history(chart, 1, actor=alice)][3:] == ["ToSummary", "Submit"]
    assert services.advance(chart, 1, Submit(), actor=alice, context={"seats": {"count": "8"}}, request_id="r").replayed


@pytest.mark.parametrize("has_total", [True, False])
def test_a_submit_with_no_effect_stops_for_a_new_total_or_for_a_page_that_has_changed_by_itself(alice, has_total):
    at_summary(chart := tickets(on(Submit, "Done"), has_total=has_total), alice)
    edit = {"seats": {"count": "8"}} if has_total else set_price(200)
    with refused("conflict"):
        services.advance(chart, 1, Submit(), actor=alice, context=edit)
    assert services.advance(chart, 1, Submit(), actor=alice).done


def test_a_payment_goes_on_if_an_edit_has_changed_nothing(alice, charged):
    at_summary(chart := tickets(on(Pay, "Done").effect(charging(charged))), alice)
    assert services.send(chart, 1, Pay(), actor=alice, context={"seats": {"count": " 1 "}}).done and charged == [20]


def test_a_stale_token_is_refused_before_anything_is_brought_up_to_date(alice):
    draft = at_summary(chart := tickets(on(Submit, "Done")), alice)
    set_price(200)
    with refused("conflict"):
        services.advance(chart, 1, Submit(), actor=alice, token="old")
    assert services.load(chart, 1, actor=alice) == draft


def test_inside_the_callers_transaction_the_refusal_says_to_fire_it(transactional_db, alice):
    draft = at_summary(chart := tickets(on(Submit, "Done")), alice)
    set_price(200)
    with transaction.atomic():
        with refused("conflict") as caught:
            services.advance(chart, 1, Submit(), actor=alice)
        assert "Fire ToSummary" in caught.value.detail and caught.value.snapshot == draft
        assert services.advance(chart, 1, ToSummary(), actor=alice).context.total == 200
        assert services.advance(chart, 1, Submit(), actor=alice).done


@pytest.mark.parametrize("has_total", [True, False])
def test_a_queued_submit_goes_on_or_is_dropped_with_a_record(transactional_db, alice, has_total):
    draft = at_summary(chart := tickets(on(Submit, "Done"), has_total=has_total), alice)
    services.autosave(chart, 1, actor=alice, context={"seats": {"count": "8"}}, token=draft.token)
    services.enqueue(chart, 1, Submit(), actor=alice)
    drain()
    assert services.load(chart, 1, actor=alice).done != has_total
    assert list(Failure.objects.values_list("kind", flat=True)) == ["dropped"] * has_total


def test_whoever_may_submit_is_not_stuck_for_being_no_editor(alice, bob):
    options = {"shared": True, "viewers": lambda step: bob}
    chart = tickets(on(Submit, "Done").allow(lambda step: step.actor.user == bob), **options)
    services.start(chart, 1, actor=SYSTEM, owner=alice, context={"guest": {"name": "A"}, "seats": {"count": "1"}})
    services.advance(chart, 1, ToSummary(), actor=alice)
    set_price(200)
    with refused("conflict"):
        services.advance(chart, 1, Submit(), actor=bob)
    assert services.advance(chart, 1, Submit(), actor=bob).context.total == 200


def test_pages_that_share_a_field_do_not_make_each_other_out_of_date(begin_with):
    class Shared(motive.Chart[Trail]):
        name = "shared-field"

        class Drafting(Wizard):
            pages = {name: Page(form_with(**{name.lower(): forms.CharField()}), "a") for name in ("One", "Two")}
            submit = [on(Submit, "Done")]

        class Done(motive.Final): ...

    summary = begin_with(Shared).press("Next", "a", one="1").press("Next", "a", two="2")
    assert (commands_on(summary), summary.press("Submit").answers) == (["Submit", "Back"], ["1", "2"])
