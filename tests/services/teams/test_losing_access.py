"""Whoever the chart no longer names is shut out at once, and whoever `can_start` refuses creates nothing."""

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test.utils import CaptureQueriesContext

import motive_django as motive
from motive_django import SYSTEM, Actor, on, services
from motive_django.chart import registry
from motive_django.models import Instance, Participant
from motive_django.services.step import locking
from tests.services.families.kit import Go, run_as, state
from tests.support.refusals import refused

pytestmark = pytest.mark.django_db
ANN, BOB, EVE = Actor("ann"), Actor("bob"), Actor("eve")


class Plan(motive.Context):
    text: str = ""
    writers: list[str] = []
    readers: list[str] = []


def writers(step):
    if "?" in step.context.writers:
        raise ValueError("Half typed.")
    return [Actor(key) for key in step.context.writers]


def deploy(version=1, **members):
    class Base(motive.Chart[Plan]): ...

    usual = {
        "name": "plan",
        "shared": True,
        "version": version,
        "upgrades": dict.fromkeys(range(1, version), lambda names, context: (names, context)),
        "editors": writers,
        "viewers": lambda step: [Actor(key) for key in step.context.readers],
        "Open": state(on(Go), editable=["text", "writers", "readers"]),
    }
    return run_as(type("Planning", (Base,), usual | members))


def begin(chart, **context):
    services.start(chart, 1, actor=SYSTEM, owner=ANN, context=context)
    return chart


def save(chart, actor, **context):
    return services.autosave(chart, 1, actor=actor, context=context, token=Instance.objects.get().token)


def assert_shut_out(chart, actor):
    calls = [
        lambda: services.load(chart, 1, actor=actor),
        lambda: services.history(chart, 1, actor=actor),
        lambda: save(chart, actor, text="overwritten"),
        lambda: services.advance(chart, 1, Go(), actor=actor),
        lambda: services.enqueue(chart, 1, Go(), actor=actor),
    ]
    for call in calls:
        with refused("not-found"):
            call()


@pytest.mark.parametrize("field", ["writers", "readers"])
def test_a_colleague_who_is_removed_by_a_save_is_shut_out(field):
    chart = begin(deploy(), **{field: ["bob"]})
    assert services.instances(chart, actor=BOB).count() == 1
    save(chart, ANN, **{field: []})
    assert_shut_out(chart, BOB)
    assert not services.instances(chart, actor=BOB)


@pytest.mark.parametrize("version", [1, 2])
def test_a_save_grants_nothing_and_the_next_step_does(version):
    begin(deploy(), writers=["bob"])
    chart = deploy(version)
    save(chart, ANN, writers=["bob", "eve"])
    assert_shut_out(chart, EVE)
    services.advance(chart, 1, Go(), actor=BOB)
    assert save(chart, EVE, text="mine").context.text == "mine"


def test_someone_who_is_removed_and_named_again_is_back_after_the_next_step():
    chart = begin(deploy(), writers=["bob"])
    save(chart, ANN, writers=[]), save(chart, ANN, writers=["bob"])
    assert_shut_out(chart, BOB)
    services.advance(chart, 1, Go(), actor=ANN)
    assert services.load(chart, 1, actor=BOB)


def test_an_editor_who_is_made_a_viewer_by_a_save_still_reads():
    chart = begin(deploy(), writers=["bob"])
    save(chart, ANN, writers=[], readers=["bob"])
    assert services.instances(chart, actor=BOB).count() == 1
    with refused("forbidden"):
        save(chart, BOB, text="overwritten")


@pytest.mark.parametrize("version", [1, 2])
def test_input_on_which_editors_raises_is_kept_and_viewers_is_still_asked(version):
    begin(deploy(), writers=["bob"], readers=["eve"])
    chart = deploy(version)
    save(chart, BOB, writers=["bob", "?"], readers=[])
    assert services.load(chart, 1, actor=BOB).context.writers == ["bob", "?"]
    assert not services.instances(chart, actor=EVE)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("field", ["writers", "readers"])
def test_a_colleague_who_is_replaced_by_half_a_name_is_shut_out_and_the_others_come_back(field, version):
    def named(step):
        return [{"bob": BOB, "eve": EVE}[key] for key in getattr(step.context, field)]

    option = {"editors" if field == "writers" else "viewers": named}
    begin(deploy(**option), **{field: ["bob", "eve"]})
    chart = deploy(version, **option)
    save(chart, ANN, **{field: ["ca", "eve"]})
    assert_shut_out(chart, BOB)
    assert not services.instances(chart, actor=BOB)
    save(chart, ANN, **{field: ["eve"]})
    assert_shut_out(chart, BOB)
    assert services.load(chart, 1, actor=EVE) and services.instances(chart, actor=EVE).count() == 1


def test_editors_are_back_with_no_write_once_the_function_answers():
    chart = begin(deploy(), writers=["bob", "eve"])
    save(chart, ANN, writers=["?", "eve"])
    chart = deploy(editors=lambda step: [Actor(key) for key in step.context.writers])
    assert_shut_out(chart, BOB)
    assert [option.enabled for option in services.commands(chart, 1, actor=EVE)] == [True]
    assert locking.read(registry.use(chart), {"ref": Instance.objects.get().ref}, EVE, context=False)
    services.advance(chart, 1, Go(), actor=EVE)
    assert sorted(Participant.objects.values_list("holder", "kind")) == [("?", "editor"), ("eve", "editor")]


def test_an_editor_goes_on_typing_until_the_owner_changes_the_same_field():
    chart = begin(deploy(), writers=["bob", "eve"])
    save(chart, BOB, writers=["bob", "?"])
    assert_shut_out(chart, EVE)
    save(chart, ANN, text="hers"), save(chart, BOB, text="his")
    assert services.instances(chart, actor=BOB).count() == 1
    save(chart, ANN, writers=["?"])
    assert_shut_out(chart, BOB)


def test_an_editor_who_saved_while_the_function_was_broken_can_be_removed():
    begin(deploy(), writers=["bob"])
    chart = deploy(editors=lambda step: 1 / 0)
    save(chart, BOB, text="one"), save(chart, BOB, text="two")
    save(chart, ANN, writers=[])
    assert_shut_out(chart, BOB)


def test_an_editor_who_is_typing_still_needs_their_group(bob):
    group = bob.groups.create(name="Writers")
    chart = begin(deploy(editors=lambda step: [group, *writers(step)]))
    save(chart, bob, writers=["?"]), save(chart, bob, text="mine")
    bob.groups.clear()
    assert_shut_out(chart, bob)


@pytest.mark.parametrize("version", [1, 2])
def test_a_deploy_that_narrows_the_editors_holds_at_once(version):
    begin(deploy(), writers=["bob", "eve"])
    chart = deploy(version, editors=lambda step: writers(step)[:1])
    assert_shut_out(chart, EVE)
    assert save(chart, BOB, text="mine").context.text == "mine"


def test_a_list_gives_no_content_of_an_older_version_to_a_former_editor():
    begin(deploy(), writers=["bob", "eve"])
    chart = deploy(2, editors=lambda step: writers(step)[:1])
    rows = list(services.instances(chart, actor=SYSTEM))
    assert services.snapshots(chart, rows, actor=EVE)[0].code == "not-found"
    assert services.snapshots(chart, rows, actor=BOB)[0].id == "1"


def test_a_save_that_stores_an_upgrade_keeps_an_editor_who_is_now_named_by_their_group(bob):
    group = bob.groups.create(name="Writers")
    begin(deploy(editors=lambda step: User.objects.all()))
    chart = deploy(2, editors=lambda step: group)
    save(chart, bob, text="one")
    assert save(chart, bob, text="two").context.text == "two"


def test_asking_again_adds_no_statement_to_a_save():
    def statements(chart):
        with CaptureQueriesContext(connection) as queries:
            save(chart, ANN, text=chart.__name__ + str(chart.editors))
        return len(queries)

    chart = begin(deploy(), writers=["bob"])
    save(chart, ANN, writers=["bob", "eve"])  # which waits for a step
    assert statements(chart) == statements(deploy(editors=None, viewers=None))


@pytest.mark.parametrize(
    "create",
    [
        lambda chart, actor: services.start(chart, 1, actor=actor),
        lambda chart, actor: services.autosave(chart, 1, actor=actor, context={"text": "x"}),
    ],
    ids=["start", "autosave"],
)
def test_can_start_holds_on_a_chart_that_is_not_shared(create):
    chart = deploy(shared=False, editors=None, viewers=None, can_start=lambda actor: actor == ANN)
    with refused("forbidden"):
        create(chart, BOB)
    assert not Instance.objects.exists()
    assert create(chart, ANN).owner == ANN
    assert services.start(chart, 1, actor=SYSTEM, owner=BOB).owner == BOB
    assert services.autosave(chart, 1, actor=BOB, context={"text": "y"}, base={"text": ""}).context.text == "y"
