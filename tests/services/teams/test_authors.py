"""However a person came to write or to answer, `excluded` keeps them out."""

import pytest

from motive_django import SYSTEM, Actor, assigned, on, services, spawn
from motive_django.models import Participant
from motive_django.testing import drain
from tests.services.families.kit import Back, Go, children, deploy, fire, load, records, state
from tests.support.refusals import refused

pytestmark = pytest.mark.django_db
ANN, BOB, EVE, MAX = Actor("ann"), Actor("bob"), Actor("eve"), Actor("max")


def review(*transitions, excluded=lambda step: step.authors):
    answers = transitions or [on(Back).allow(assigned)]
    return state(*answers, assignees=lambda step: [BOB, EVE, MAX], excluded=excluded)


def shared(**states):
    chart = deploy(shared=True, editors=lambda step: [BOB, EVE], **states)
    return chart, services.start(chart, 1, actor=SYSTEM, owner=ANN).ref


def sign(step):
    return {"lines": [*step.context.lines, step.actor.key]}


def test_an_editor_whose_command_assigns_is_an_author():
    chart, ref = shared(Open=state(on(Go, "Review").assign(sign)), Review=review())
    services.advance(chart, ref, Go(), actor=BOB)
    assert services.assignees(chart, ref, actor=SYSTEM) == [EVE, MAX]
    with refused("forbidden"):
        services.advance(chart, ref, Back(), actor=BOB)


def test_so_is_one_whose_command_assigns_a_receipt(transactional_db):
    pay = on(Go, "Review").effect(lambda call: "paid").assign(lambda step: {"lines": [step.receipt]})
    chart, ref = shared(Open=state(pay), Review=review())
    services.send(chart, ref, Go(), actor=BOB)
    assert services.assignees(chart, ref, actor=SYSTEM) == [EVE, MAX]


def test_an_editor_who_only_moves_it_on_or_answers_is_no_author():
    chart, ref = shared(Open=state(on(Go, "Review")), Review=review(on(Back).allow(assigned).assign(sign)))
    services.advance(chart, ref, Go(), actor=BOB)
    services.advance(chart, ref, Back(), actor=BOB)
    assert load(ref).context.lines == ["bob"] and not Participant.objects.filter(kind="author")


def test_a_child_has_the_authors_of_its_parent_with_the_one_who_starts_it():
    line = deploy(name="line", shared=True, Review=review())
    ordered = state(children=[spawn(line, each=lambda step: {"a": {}}, cancel=None)])
    chart, ref = shared(Open=state(on(Go, "Ordered"), editable=["lines"]), Ordered=ordered)
    services.autosave(chart, ref, actor=BOB, context={"lines": ["his"]}, base={"lines": []})
    services.advance(chart, ref, Go(), actor=EVE, context={"lines": ["hers"]})
    [child] = children(ref)
    assert services.assignees(line, child, actor=SYSTEM) == [MAX]
    services.advance(line, child, Back(), actor=MAX)
    assert services.assignees(line, child, actor=SYSTEM) == [MAX]


def test_a_voter_does_not_vote_again_from_an_account_into_which_theirs_was_merged():
    def voting(*more):
        return review(on(Back).allow(assigned).assign(sign), *more, excluded=lambda step: step.context.lines)

    chart, ref = shared(First=voting(on(Go, "Second")), Second=voting())
    services.advance(chart, ref, Back(), actor=MAX)
    services.hand_over(MAX, to=EVE)
    with refused("forbidden"):
        services.advance(chart, ref, Back(), actor=EVE)
    fire(ref, Go())
    assert services.assignees(chart, ref, actor=SYSTEM) == [BOB]
    drain(), services.hand_over(EVE, to=BOB), drain()
    assert services.assignees(chart, ref, actor=SYSTEM) == [] and records() == ["unassigned"]
