"""Rows stay with their person or group in a site that numbers its users and groups differently."""

import json
from datetime import timedelta
from io import StringIO

import pytest
from django.apps import apps
from django.contrib.auth.models import Group, User
from django.core import serializers
from django.core.management import CommandError, call_command

import motive_django as motive
from motive_django import SYSTEM, on, services
from motive_django.models import Assignment, DiaryEntry, EffectClaim, Failure, Instance, Message, OutboxIntent
from motive_django.testing import Crash, crash_at
from tests.app.charts.operating import Order
from tests.app.charts.parcels import ParcelJourney
from tests.app.models import Parcel
from tests.support.sample import export

NATURAL = ["--natural-primary", "--natural-foreign"]
pytestmark = pytest.mark.django_db


class Sign(motive.Command): ...


class Note(motive.Command): ...


class Mention(motive.Intent):
    actor: str


@pytest.fixture
def site(alice, bob):
    """Every column that can hold a key holds one."""
    clerks = Group.objects.create(name="clerks")

    class Deed(motive.Chart):
        name, shared = "deed", True
        can_start = lambda actor: True

        class Open(motive.State):
            assignees = lambda step: [bob, clerks]
            activities = [motive.activity(lambda call: None)]
            transitions = [on(Sign).allow(motive.assigned).effect(lambda call: "paid"), on(Note).allow(motive.assigned)]

    services.start(Order, 1, actor=alice)
    ref = motive.Ref(services.start(Deed, actor=alice).ref)
    services.enqueue(Deed, ref, Note(), actor=bob)
    with crash_at("after_claim"), pytest.raises(Crash):
        services.send(Deed, ref, Sign(), actor=bob)
    Failure.objects.create(ref=ref, kind="pause", actor=f"user:{bob.pk}", at=bob.date_joined)


def people():
    names = {f"user:{user.pk}": user.username for user in User.objects.all()}
    names |= {f"group:{group.pk}": group.name for group in Group.objects.all()}
    keys = {
        "owner": [row.owner for row in Instance.objects.all()],
        "scope": [row.scope for row in Instance.objects.exclude(scope="")],
        "assignee": [row.assignee for row in Assignment.objects.all()],
        "call": [json.loads(row.call)["actor"] for row in EffectClaim.objects.all()],
        "activity": [json.loads(row.payload)["actor"] for row in OutboxIntent.objects.exclude(state=None)],
        **{model.__name__: [row.actor for row in model.objects.all()] for model in (DiaryEntry, Message, Failure)},
    }
    assert all(keys.values())
    return {column: sorted(names.get(key, "nobody") for key in found) for column, found in keys.items()}


def empty():
    for model in (*apps.get_app_config("motive_django").get_models(), User, Group):
        model.objects.all().delete()


def swap(alice, bob):
    """Each has the other's number, and the group has a new one."""
    User.objects.create(pk=bob.pk, username="alice")
    User.objects.create(pk=alice.pk, username="bob")
    Group.objects.create(name="clerks")


@pytest.fixture
def dump(tmp_path):
    def dump(*arguments, format="json"):
        call_command("dumpdata", *arguments, format=format, output=(path := str(tmp_path / f"dump.{format}")))
        return path

    return dump


@pytest.fixture
def restore(tmp_path):
    def restore(text, *arguments):
        (path := tmp_path / "export.jsonl").write_text(text)
        call_command("motive_import", str(path), *arguments, stdout=StringIO(), stderr=(warnings := StringIO()))
        return warnings.getvalue()

    return restore


@pytest.mark.parametrize("format", ["json", "jsonl", "xml"])
@pytest.mark.parametrize("options", [NATURAL, []], ids=["natural", "plain"])
def test_loaddata_keeps_every_key_with_its_person_though_the_users_come_last(site, bob, dump, options, format):
    before, path = people(), dump("motive_django", "auth.user", "auth.group", *options, format=format)
    empty()
    User.objects.create(pk=bob.pk, username="mallory")
    for _ in range(2):
        call_command("loaddata", path, verbosity=0)
        assert people() == before


def test_a_plain_dump_may_overwrite_a_user_of_the_same_name(site, alice, dump):
    before, path = people(), dump("motive_django", "auth.user", "auth.group")
    empty()
    User.objects.create(pk=alice.pk, username="bob")
    call_command("loaddata", path, verbosity=0)
    assert people() == before


@pytest.mark.parametrize("way", ["import", "deserialize"])
def test_other_ways_in_keep_every_key_with_its_person(site, alice, bob, dump, restore, way):
    before, text, path = people(), export(), dump("motive_django")
    empty()
    swap(alice, bob)
    if way == "import":
        restore(text)
    else:
        with open(path) as file:
            for row in serializers.deserialize("json", file):
                row.save()
    assert people() == before


def test_a_load_is_refused_when_a_person_is_missing(site, alice, dump, restore):
    text, path = export(), dump("motive_django", *NATURAL)
    empty()
    User.objects.create(pk=alice.pk, username="mallory")
    for load in (lambda: restore(text), lambda: call_command("loaddata", path, verbosity=0)):
        with pytest.raises(CommandError, match=r'the user \["alice"\].* is not in this database'):
            load()
        assert not Instance.objects.exists()


@pytest.mark.parametrize("way", ["import", "loaddata"])
def test_a_deleted_users_draft_falls_to_nobody(alice, dump, restore, way):
    services.start(Order, 1, actor=alice)
    User.objects.all().delete()
    text, path = export(), dump("motive_django")
    empty()
    mallory = User.objects.create(pk=alice.pk, username="mallory")
    restore(text) if way == "import" else call_command("loaddata", path, verbosity=0)
    [row] = services.instances(Order, actor=SYSTEM)
    assert not services.instances(Order, actor=mallory) and not services.instances(Order, actor=motive.Actor(row.owner))


def test_an_intents_own_field_named_actor_is_left_alone(site, alice, dump):
    payload = Mention(actor=f"user:{alice.pk}").model_dump_json()
    OutboxIntent.objects.update(state=None, payload=payload)
    assert json.dumps(payload) in export()
    assert json.dumps(payload) in serializers.serialize("json", OutboxIntent.objects.all())


def test_a_fixture_without_names_is_refused_if_it_renumbers_its_users(alice, dump):
    services.start(Order, 1, actor=alice)
    with open(path := dump("auth.user", "motive_django", *NATURAL), "r+") as file:
        text = file.read().replace(r" [\"alice\"]", "")
        file.seek(0), file.truncate(), file.write(text)
    empty()
    with pytest.raises(CommandError, match="without a name"):
        call_command("loaddata", path, verbosity=0)


def test_version_1_is_refused_on_evidence_of_other_people_and_otherwise_warns(alice, restore):
    services.start(Order, 1, actor=alice)
    text = export().replace('"version": 3}', '"version": 1}', 1).replace(r" [\"alice\"]", "")
    empty()
    with pytest.raises(CommandError, match=f"has no user:{alice.pk}"):
        restore(text)
    User.objects.create(pk=alice.pk, username="mallory", date_joined=alice.date_joined + timedelta(days=2))
    with pytest.raises(CommandError, match=r"before the user:\d+ of this database joined"):
        restore(text)
    User.objects.update(date_joined=alice.date_joined)
    assert "same numbers" in restore(text)
    assert services.instances(Order, actor=alice)
    empty()
    restore(text, "--same-keys")
    assert Instance.objects.exists() and not services.instances(Order, actor=alice)


def test_listed_and_handed_over_refs_can_stand_for_an_id(site, alice, bob):
    [row], [waiting] = services.instances(Order, actor=alice), services.inbox(bob)
    assert services.load(Order, row.ref, actor=alice).id == "1"
    assert {type(ref) for ref in (waiting.ref, *services.hand_over(alice, to=bob))} == {motive.Ref}


@pytest.mark.parametrize("way", ["import", "loaddata"])
def test_a_load_is_refused_if_a_key_in_a_context_would_be_somebody_elses(alice, bob, dump, restore, way):
    services.start(Order, 1, actor=alice, context={"items": [f"user:{alice.pk}"]})
    text, path = export(), dump("motive_django")
    empty()
    swap(alice, bob)
    with pytest.raises(CommandError, match=f"its context holds the key user:{alice.pk}"):
        restore(text) if way == "import" else call_command("loaddata", path, verbosity=0)
    assert not Instance.objects.exists()


def test_a_fixture_that_renumbers_a_subjects_rows_is_refused(dump, monkeypatch):
    monkeypatch.setattr(Parcel, "natural_key", lambda parcel: (parcel.note,), raising=False)
    services.start(ParcelJourney, Parcel.objects.create(note="first").pk, actor=SYSTEM)
    path = dump("app.Parcel", "motive_django", *NATURAL)
    empty()
    with pytest.raises(CommandError, match="gives those rows new keys"):
        call_command("loaddata", path, verbosity=0)
