"""Roles, editors, authors, the excluded, and moving between tenants."""

from datetime import timedelta
from io import StringIO

import pytest
from django.contrib.auth.models import Group
from django.core.files.base import ContentFile
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

import motive_django as motive
from motive_django import SYSTEM, Actor, ChartError, MotiveError, Role, assigned, on, services
from motive_django.chart.compiler import machine_of
from motive_django.models import Failure, Instance, Participant
from motive_django.testing import drain, fast_forward, seed
from tests.app.models import DossierRow
from tests.services.teams import kit
from tests.services.teams.kit import A, B, Check, Decide, Dossier, PayDuty, Remark, TakeIn
from tests.support.operating import BY_SYSTEM
from tests.support.refusals import refused


def waiting(id, chart=Dossier):
    return [actor.user.username for actor in services.assignees(chart, id, actor=SYSTEM)]


def inbox(user, chart=Dossier):
    return [row.id for row in services.inbox(user, chart)]


def reviewed(people):
    return services.advance(Dossier, kit.begun(people).id, TakeIn(), actor=people.past_assignee)


def edit(snapshot, actor):
    return services.autosave(Dossier, snapshot.id, actor=actor, context={"page": {"other": "x"}}, base={"page": {}})


def test_joining_and_leaving_take_effect_at_once_and_write_nothing(people):
    snapshot = reviewed(people)
    kit.held["member"].add("a:finance")
    kit.held["assignee"].remove("a")
    assert (inbox(people.member), inbox(people.assignee), waiting(snapshot.id)) == ([snapshot.id], [], ["member"])
    assert services.load(Dossier, snapshot.id, actor=people.member).token == snapshot.token


def test_an_actor_that_is_kept_does_not_keep_its_roles(people):
    actor, snapshot = Actor.of(people.editor), kit.begun(people)
    services.load(Dossier, snapshot.id, actor=actor)
    kit.held["editor"].clear()
    kit.held["owner"].clear()
    for kept in (actor, snapshot.owner):
        with refused("not-found"):
            services.load(Dossier, snapshot.id, actor=kept)


def attach(snapshot, actor):
    services.attach(Dossier, snapshot.id, "scans", ContentFile(b"x", "x.txt"), actor=actor)


def edit_in_a_step(snapshot, actor):
    services.advance(Dossier, snapshot.id, Remark(), actor=actor, context={"page": {"subject": "Forge"}})


def edit_in_a_send(snapshot, actor):
    services.send(Dossier, snapshot.id, PayDuty(), actor=actor, context={"page": {"subject": "Forge"}}, request_id="r")


@pytest.mark.parametrize("write", [edit, attach, edit_in_a_step, edit_in_a_send])
def test_a_reviewer_who_edits_is_an_author_from_then_on(transactional_db, people, write):
    kit.held["editor"].add("a:finance")
    snapshot = reviewed(people)
    assert waiting(snapshot.id) == ["editor", "assignee"]
    write(snapshot, people.editor)
    assert (waiting(snapshot.id), inbox(people.editor)) == (["assignee"], [])
    with refused("forbidden"):
        services.advance(Dossier, snapshot.id, Decide(), actor=people.editor)


def test_a_reviewer_cannot_edit_and_approve_in_one_step(people):
    kit.held["editor"].add("a:finance")
    with refused("forbidden"):
        services.advance(Dossier, reviewed(people).id, Decide(), actor=people.editor, context={"page": {}})


def test_handing_an_instance_over_does_not_make_its_author_a_reviewer(people):
    kit.held["owner"].add("a:finance")
    id = kit.begun(people).id
    services.hand_over(people.owner, to=people.assignee)
    services.advance(Dossier, id, TakeIn(), actor=people.past_assignee)
    assert waiting(id) == []


def test_the_new_owner_is_excluded_at_once(people):
    id = reviewed(people).id
    services.hand_over(people.owner, to=people.assignee)
    assert (waiting(id), inbox(people.assignee)) == ([], [])
    with refused("forbidden"):
        services.advance(Dossier, id, Decide(), actor=people.assignee)


def test_editors_steps_leave_a_draft_that_its_owner_can_discard(people, monkeypatch):
    monkeypatch.setattr(Dossier, "editors", lambda step: [Role("a:staff"), Role("a:intake")])  # all whom it waits for
    id = kit.begun(people).id
    services.advance(Dossier, id, Remark(), actor=people.editor, context={"page": {"subject": "Forge"}})
    services.discard(Dossier, id, actor=people.owner)
    assert not (Participant.objects.exists() or DossierRow.objects.exists())


def test_a_queued_command_is_dropped_once_its_sender_has_left_or_is_deactivated(people):
    id = reviewed(people).id
    services.enqueue(Dossier, id, Decide(), actor=people.assignee)
    for sender in (people.editor, people.owner):
        services.enqueue(Dossier, id, Remark(), actor=sender)
    people.owner.is_active = False
    people.owner.save()
    kit.held["assignee"].remove("a")
    kit.held["editor"].remove("a")
    drain()
    assert [entry.event for entry in services.history(Dossier, id, actor=SYSTEM)] == ["start", "TakeIn"]


class Share(motive.Command):
    keys: list[str]


class Sharing(motive.Context):
    keys: list[str] = []


def test_editors_are_asked_again_at_each_step_and_may_be_a_group(people):
    class Shared(motive.Chart[Sharing]):
        name = "sharing"
        shared = True
        editors = lambda step: [*map(Actor.from_key, step.context.keys), *Group.objects.all()]

        class Open(motive.State):
            transitions = [on(Share).assign(lambda step: {"keys": step.event.keys})]

    Group.objects.create(name="Everyone").user_set.add(people.member)
    id = services.start(Shared, actor=SYSTEM, owner=people.owner).id
    services.advance(Shared, id, Share(keys=[Actor.of(people.editor).key]), actor=people.member)
    services.advance(Shared, id, Share(keys=[]), actor=people.editor)
    with refused("not-found"):
        services.load(Shared, id, actor=people.editor)
    assert not services.instances(Shared, actor=people.editor)


def voting(state="Voting", **options):
    class Vote(motive.State):
        assignees = lambda step: Role("a")
        excluded = lambda step: step.context.keys
        transitions = [
            on(Decide).allow(assigned).assign(lambda step: {"keys": [*step.context.keys, step.actor.key]}),
            on(Remark),
        ]

    body = {"name": "voting", "shared": True, state: type(state, (Vote,), {}), **options}
    return type("Ballot", (motive.Chart[Sharing].__origin__,), body | {"__orig_bases__": (motive.Chart[Sharing],)})


def test_who_has_voted_still_sees_the_instance_and_can_retry_even_after_the_state_is_renamed(people):
    old = voting()
    id = services.start(old, actor=SYSTEM, context={"keys": [Actor.of(people.viewer).key]}).id
    services.advance(old, id, Decide(), actor=people.member, request_id="r")
    new = voting("Polling", version=2, upgrades={1: lambda state, context: ("Polling", context)})
    for voter in (people.editor, people.assignee):
        services.advance(new, id, Decide(), actor=voter)
        for earlier in (people.member, voter):
            assert (inbox(earlier, new), services.instances(new, actor=earlier).count()) == ([], 1)
            with refused("forbidden"):
                services.advance(new, id, Decide(), actor=earlier)
        assert services.advance(new, id, Decide(), actor=people.member, request_id="r").replayed
        with refused("not-found"):
            services.load(new, id, actor=people.viewer)


def test_move_takes_the_children_and_asks_for_the_people_again(people):
    snapshot = reviewed(people)
    (child,) = services.children(Dossier, snapshot.id, actor=SYSTEM)
    with refused("conflict"):
        services.ops.move(child.ref, tenant=B, **BY_SYSTEM)
    services.ops.move(snapshot.ref, tenant=B, **BY_SYSTEM)
    assert waiting(snapshot.id) == waiting(child.ref, Check) == ["outsider"]
    assert services.advance(Dossier, snapshot.id, Remark(), actor=people.outsider).tenant == B
    for name in ("editor", "viewer", "assignee", "past_assignee"):
        assert not services.instances(Dossier, actor=getattr(people, name))
    assert Failure.objects.get(kind="move").target == "b"


def test_move_asks_an_instance_of_an_older_version_for_its_people_once(alice):
    class Memo(motive.Chart):
        name = "memo"
        shared = tenanted = True
        version = 2
        upgrades = {1: lambda state, context: (state, context)}
        editors = staticmethod(lambda step: asked.append(step.tenant) or [])

        class Open(motive.State): ...

    asked = []
    ref = services.start(Memo, actor=SYSTEM, owner=alice, tenant=A).ref
    Instance.objects.update(version=1)
    services.ops.move(ref, tenant=B, **BY_SYSTEM)
    assert (asked, Instance.objects.get().version) == ([A, B], 2)


def test_the_admin_moves_an_instance(people, admin_client, settings):
    settings.ROOT_URLCONF, ref = "testproject.urls", kit.begun(people).ref
    form = {"ref": ref, "stamp": services.ops.stamp(ref), "reason": "They merged."}
    assert "printable" in admin_client.post("/admin/motive_django/instance/act/move/", form | {"tenant": "\x07"}).text
    admin_client.post("/admin/motive_django/instance/act/move/", form | {"tenant": " b "})
    assert Instance.objects.get().tenant == "b"


def test_an_instance_with_no_tenant_is_reached_only_by_system_and_can_view_and_is_counted(people):
    snapshot, out = kit.begun(people), StringIO()
    Instance.objects.update(tenant=None)
    for name in kit.HELD:
        assert services.instances(Dossier, actor=getattr(people, name)).count() == (name == "auditor")
    with refused("not-found"):
        services.load(Dossier, snapshot.id, actor=people.owner)
    call_command("motive_check", stdout=out)
    assert "no tenant" in out.getvalue()
    services.ops.move(snapshot.ref, tenant=A, **BY_SYSTEM)
    assert services.advance(Dossier, snapshot.id, Remark(), actor=people.editor).tenant == A


def test_a_tenant_is_required_of_a_tenanted_chart_only(people):
    for chart, tenant in ((Dossier, None), (Check, A)):
        with refused("malformed") as caught:
            services.start(chart, actor=SYSTEM, tenant=tenant)
        assert "tenant" in caught.value.errors
    with pytest.raises(TypeError, match="Role"):
        services.start(Dossier, actor=SYSTEM, tenant="a")
    with refused("not-found"):
        services.autosave(Dossier, 1, actor=SYSTEM)


def test_one_request_id_starts_one_instance_in_each_tenant(people):
    first, again, other = (services.start(Dossier, actor=people.owner, tenant=t, request_id="r") for t in (A, A, B))
    assert (again.replayed, again.id == first.id, other.replayed, other.tenant) == (True, True, False, B)


def test_no_actor_can_pass_for_a_role(people):
    reviewed(people)
    for key in ("a:finance", "role:a:finance", "system:role:a:finance"):
        assert not services.inbox(Actor(key))


def test_an_erased_author_stays_excluded_until_the_instance_ends_or_their_account_goes(people):
    kit.held["editor"].add("a:finance")
    unfinished, finished = (edit(reviewed(people), people.editor) for _ in range(2))
    services.advance(Dossier, finished.id, Decide(), actor=people.assignee)
    services.ops.erase(people.editor, **BY_SYSTEM)
    with refused("forbidden"):
        services.advance(Dossier, unfinished.id, Decide(), actor=people.editor)
    theirs = Participant.objects.filter(holder=Actor.of(people.editor).key)
    assert {row.instance.id for row in theirs.all()} == {unfinished.id}
    people.editor.delete()
    assert not theirs.exists()


def test_an_account_into_which_an_authors_was_merged_is_excluded(people):
    id = edit(reviewed(people), people.editor).id
    services.hand_over(people.editor, to=people.assignee)
    assert waiting(id) == []


def test_a_deploy_that_excludes_more_holds_at_once_and_reaches_the_lists_with_motive_upgrade(people):
    id = services.start(voting(editors=lambda step: Role("a:staff")), actor=SYSTEM).id
    stricter = voting(editors=lambda step: None, excluded=lambda step: Role("a:staff"))
    with refused("forbidden"):
        services.advance(stricter, id, Decide(), actor=people.editor)
    call_command("motive_upgrade", stdout=StringIO(), stderr=StringIO())
    assert not services.instances(stricter, actor=people.editor)


def test_an_outage_of_roles_stops_no_step_that_is_paid_for(transactional_db, people, settings):
    def once(actor):
        assert not kit.asked
        return kit.roles(actor)

    id = kit.begun(people).id
    kit.asked.clear()
    settings.MOTIVE = {"ROLES": once}
    assert services.send(Dossier, id, PayDuty(), actor=people.editor, context={"page": {}}).position == 2


def test_a_queued_command_waits_out_an_outage_of_roles(people, settings):
    id, working = reviewed(people).id, settings.MOTIVE
    services.enqueue(Dossier, id, Decide(), actor=people.assignee)
    settings.MOTIVE = {"ROLES": lambda actor: 1 / 0}
    with fast_forward(timedelta(minutes=5)):
        assert services.status(Dossier, id, actor=SYSTEM) == "recovering"
        settings.MOTIVE = working
        with fast_forward(timedelta(minutes=1)):
            assert services.load(Dossier, id, actor=SYSTEM).done


def test_roles_are_asked_for_before_anything_is_locked(people, settings):
    id, before = kit.begun(people).id, []
    with CaptureQueriesContext(connection) as queries:
        settings.MOTIVE = {"ROLES": lambda actor: before.extend(queries) or kit.roles(actor)}
        services.advance(Dossier, id, Remark(), actor=people.editor)
    assert kit.asked and not [query for query in before if query["sql"].startswith("SELECT")]


def test_a_tenant_in_the_url_that_no_role_can_have_is_not_found(people, client):
    client.force_login(people.owner)
    assert {client.get(f"/in/%00/{path}").status_code for path in ("", "1/", "api/", "api/1/")} == {404}


def test_export_and_import_keep_the_tenant_the_people_and_the_projection(people, tmp_path):
    kit.held["editor"].add("a:finance")
    snapshot, file = edit(reviewed(people), people.editor), str(tmp_path / "export.jsonl")
    before = sorted(Participant.objects.values_list("holder", "kind", "state"))
    call_command("motive_export", output=file, stdout=StringIO(), stderr=StringIO())
    services.ops.erase(snapshot.ref, **BY_SYSTEM)
    Failure.objects.all().delete()  # as in another database, which knows nothing of the erasure
    call_command("motive_import", file, stdout=StringIO(), stderr=StringIO())
    assert services.load(Dossier, snapshot.id, actor=people.viewer) == snapshot
    assert sorted(Participant.objects.values_list("holder", "kind", "state")) == before
    assert (waiting(snapshot.id), DossierRow.objects.get().subject) == (["assignee"], "Mill")


def test_seed_and_a_pure_fold_know_tenants_and_the_excluded(people):
    id = seed(Dossier, actor=people.owner, tenant=A, state="Review")
    assert waiting(id) == ["assignee"]
    snapshot = motive.begin(Dossier, state="Review", owner=people.owner, tenant=A).snapshot
    assert motive.fold(Dossier, snapshot, Decide(), actor=people.assignee).snapshot.done
    for name in ("excluded", "former_member", "editor"):
        with refused("forbidden"):
            motive.fold(Dossier, snapshot, Decide(), actor=getattr(people, name))


def test_mistakes_in_the_settings_are_named(people, settings):
    id = reviewed(people).id
    settings.MOTIVE = {"ROLES": lambda actor: ["a"]}
    with pytest.raises(TypeError, match="Role"):
        services.load(Dossier, id, actor=people.editor)
    with pytest.raises(MotiveError, match="MEMBERS"):
        waiting(id)


def test_editors_need_a_shared_chart():
    with pytest.raises(ChartError, match="shared = True"):
        machine_of(voting(shared=False, editors=lambda step: None))
