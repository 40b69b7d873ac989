"""Families in another store, in exports and dumps, and when their owner changes or is erased."""

from io import StringIO

import pytest
from django.apps import apps
from django.contrib.auth.models import Group
from django.core.management import call_command

import motive_django as motive
from motive_django import SYSTEM, Actor, Refused, after, on, services
from motive_django.models import Child, EffectClaim, Failure, Instance, Message, OutboxIntent
from motive_django.services import ops
from motive_django.services.maintenance import exports, imports
from motive_django.services.step import telling
from motive_django.stores import DjangoSnapshotStore
from motive_django.testing import Crash, crash_at, drain, seed, travel
from tests.app.charts.families import Convoy, Depart, Heard, Radio, Truck
from tests.services.families.kit import (
    COUNT,
    DAY,
    HEAR,
    JOIN,
    OPERATOR,
    Declined,
    Go,
    arrive,
    children,
    deploy,
    fire,
    lines,
    load,
    logs,
    queue,
    records,
    row,
    start,
    state,
    trucks,
)  # fmt: skip
from tests.support.locks import threads
from tests.support.refusals import refused
from tests.support.sample import export

pytestmark = pytest.mark.django_db
PLATES = [*"abcdef"]  # enough to be inserted together


class Noting(DjangoSnapshotStore):
    created = []

    def create(self, values, *more):
        self.created.append(values["ref"])
        return super().create(values, *more)


def convoy(owner=SYSTEM):
    ref = services.start(Convoy, 1, actor=SYSTEM, owner=owner, context={"plates": PLATES}).ref
    fire(ref, Depart())
    return ref


def test_the_contexts_of_children_are_sealed_and_their_parent_can_read_them(settings):
    settings.MOTIVE = {"SNAPSHOT_STORE": "testproject.encrypted.EncryptedStore"}
    weighing = {"each": lambda step: {key: {"tons": 7} for key in PLATES}}
    spawns = trucks(**weighing, done=lambda key, child: Heard(text=str(child.context.tons)))
    ref = start(deploy(Away=state(HEAR, JOIN, children=spawns)))
    assert not Instance.objects.filter(context__contains='"tons"').exists()
    arrive(*children(ref))
    assert lines(ref) == [*"777777", "all"]


def test_a_store_that_overrides_create_is_given_every_child(settings):
    settings.MOTIVE = {"SNAPSHOT_STORE": f"{__name__}.Noting"}
    ref = convoy()
    assert Noting.created[-7:] == [ref, *children(ref)]


def busy_family():
    """Gives instances that have every kind of pending work between them, each with the log that it should end with."""
    charge = motive.effect(idempotent_for=7 * DAY)(lambda call: "paid")

    @motive.effect
    def decline(call):
        raise motive.EffectDeclined

    chart = deploy(
        transitions=[COUNT, JOIN, logs(on(Declined), "declined")],
        children=trucks(),
        Busy=state(
            logs(after(DAY, "Ready").effect(charge, failed=Declined), "charged"),
            on(Go).effect(decline, failed=Declined),
            defer=[Heard],
        ),
        Ready=state(HEAR),
    )
    parent, claimed, due, failed = start(chart, *"abc"), *(start(chart, id=id) for id in (2, 3, 4))
    a, b, c = children(parent)
    fire(a, Radio(text="deferred")), arrive(a), drain()
    queue(failed, Go())
    with crash_at("after_effect"), travel(DAY), pytest.raises(Crash):
        for ref in (parent, due, failed):
            ops.pause(ref, **OPERATOR)
        arrive(b), drain()
    ops.resume(failed, **OPERATOR), ops.resume(due, **OPERATOR)
    with travel(DAY), refused("effect-in-progress"):
        fire(due, Go())
    fire(c, Radio(text="told")), arrive(c), ops.resume(parent, **OPERATOR)
    assert {*OutboxIntent.objects.values_list("kind", flat=True)} == {"told", "news", "effect"}
    assert {*Message.objects.values_list("kind", flat=True)} == {"timer", "event", "news"}
    assert EffectClaim.objects.filter(spent=False).exists() and Message.objects.filter(due_at=None).exists()
    return {
        parent: ["a Arrived", "c Arrived", "charged", "deferred", "told", "b Arrived", "all"],
        claimed: ["all", "charged"],
        due: ["all", "charged"],
        failed: ["all", "declined", "charged"],
    }


def wipe():
    for model in apps.get_app_config("motive_django").get_models():
        model.objects.all().delete()


def import_lines(lines):
    imports.load((line.encode() for line in lines), pytest.fail)


def through_an_export(path):
    exported = export()
    wipe(), import_lines(exported.splitlines())
    assert export() == exported


def through_a_dump(path):
    call_command("dumpdata", "motive_django", natural_foreign=True, natural_primary=True, output=str(path))
    wipe()
    call_command("loaddata", str(path), stdout=StringIO())


@pytest.mark.parametrize("move", [through_an_export, through_a_dump])
def test_a_family_with_every_kind_of_pending_work_goes_on_after_a_restore(move, tmp_path):
    expected = busy_family()
    move(tmp_path / "dump.json")
    with travel(2 * DAY):
        assert {ref: lines(ref) for ref in expected} == expected
    assert not (records(open=True) or Message.objects.exists() or OutboxIntent.objects.exists())


@pytest.mark.parametrize("move", [lambda path: None, through_an_export, through_a_dump])
def test_outbox_rows_that_have_no_kind_go_on_as_release_0_2_wrote_them(move, tmp_path):
    expected = busy_family()
    kinds = {row.key: (row.kind, row.name) for row in OutboxIntent.objects.all()}
    OutboxIntent.objects.filter(kind="told").update(name="tell:Heard")
    OutboxIntent.objects.update(kind=None)
    move(tmp_path / "dump.json")
    assert {row.key: (row.kind, row.name) for row in OutboxIntent.objects.all()} == kinds
    with travel(2 * DAY):
        assert {ref: lines(ref) for ref in expected} == expected
    assert not (records(open=True) or OutboxIntent.objects.exists())


def test_a_restored_failure_still_comes_before_any_call(tmp_path):
    charging = on(Heard).effect(lambda call: 1 / 0, failed=Declined)
    ref = start(deploy(A=state(charging, on(Go), on(Declined, "B")), B=state()))
    queue(ref, Heard(text="")), drain()
    with travel(DAY):
        ops.release_claim(ref, **OPERATOR)
        through_an_export(tmp_path)
        with refused("no-transition"):
            fire(ref, Go())


@pytest.mark.postgres
@pytest.mark.django_db(transaction=True)
def test_an_export_that_runs_while_news_moves_neither_loses_nor_doubles_it(monkeypatch):
    monkeypatch.setattr(exports, "PAGE", 1)
    ref = convoy()
    for child in children(ref):
        fire(child, Radio(text="near")), arrive(child)
    export_lines = exports.lines()
    exported = [next(export_lines), next(export_lines)]  # the header and the parent
    with threads() as spawn:
        assert spawn(lambda: telling.move([ref])).result() == 12
    exported += export_lines
    wipe(), import_lines(exported)
    assert lines(ref) == [line for plate in PLATES for line in ("near", f"{plate} Arrived")] and load(ref).done


def test_erasing_a_person_takes_their_families_and_leaves_nothing_for_an_operator(alice, bob):
    fire(children(convoy(alice))[0], Radio(text="near"))
    others = convoy(bob)
    ops.erase(alice, **OPERATOR), drain()
    assert {*Instance.objects.values_list("ref", flat=True)} == {others, *children(others)}
    assert Child.objects.count() == len(PLATES) and not Failure.objects.filter(open=True).exists()


def test_a_family_is_not_purged_while_a_child_goes_on_alone():
    chart = deploy(A=state(on(Go, "End"), JOIN, children=trucks(cancel=None)), End=state(base=motive.Final))
    fire(ref := start(chart, "a"), Go())
    with pytest.raises(Refused, match="so must its children be"):
        ops.purge(ref, **OPERATOR)
    assert Instance.objects.count() == 2


def test_hand_over_gives_the_whole_family_which_goes_on(alice, bob):
    ref = convoy(alice)
    first, *others = children(ref)
    arrive(first)
    assert services.hand_over(alice, to=bob).keys() == {ref, first, *others}
    assert services.instances(Truck, actor=bob).count() == 6 and not services.instances(Truck, actor=alice).exists()
    arrive(*others), drain()
    assert services.load(Convoy, 1, actor=bob).done


def test_a_seeded_state_has_its_assignees_and_a_fold_agrees(alice, bob):
    alice.groups.add(group := Group.objects.create(name="clerks"))
    waiting = state(on(Go, "Draft").allow(motive.assigned), assignees=lambda step: group)
    chart = deploy(Draft=state(assignees=lambda step: bob), Waiting=waiting, shared=True, can_view=lambda actor: True)
    seed(chart, 1, actor=Actor("owner"))
    ref = seed(chart, 1, actor=Actor("owner"), state="Waiting")
    assert list(services.inbox(alice)) == [row(ref)] and not services.inbox(bob).exists()
    for take in (
        lambda actor: motive.fold(chart, load(ref), Go(), actor=actor),
        lambda actor: services.advance(chart, ref, Go(), actor=actor),
    ):
        with refused("forbidden"):
            take(bob)
        take(alice)
    assert load(ref).state == ("Draft",)
