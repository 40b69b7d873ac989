"""Starting, advancing and reading an instance."""

from datetime import UTC, date, datetime
from decimal import Decimal
from threading import Barrier, Thread
from uuid import UUID, uuid4

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import AnonymousUser, Group
from django.db import OperationalError, connection, connections, transaction
from django.test.utils import CaptureQueriesContext

import motive_django as motive
from motive_django import SYSTEM, Actor, Ref, Refused, on, services
from motive_django.models import DiaryEntry, Instance, OutboxIntent
from motive_django.testing import Crash, crash_at
from tests.support.refusals import refused

pytestmark = pytest.mark.django_db


class Add(motive.Command):
    amount: Decimal = Decimal(1)


class Join(motive.Command):
    group: str


class Close(motive.Command): ...


class Waive(motive.Command): ...


class Stall(motive.Command): ...


class Audited(motive.Event): ...


class Stranger(motive.Command): ...


class Added(motive.Intent):
    amount: Decimal


class Bill(motive.Context):
    total: Decimal = Decimal(0)
    note: str = ""
    big: int = 0
    day: date | None = None
    at: datetime | None = None
    uuid: UUID | None = None


def stall(step):
    raise OperationalError("the database is gone")


class Tab(motive.Chart[Bill]):
    name = "tab"

    class Open(motive.State):
        editable = ["note"]
        invariants = [lambda bill: "That is over the limit." if bill.total > 100 else None]
        transitions = [
            on(Add)
            .assign(lambda step: {"total": step.context.total + step.event.amount})
            .emit(lambda step: Added(amount=step.event.amount)),
            on(Join).in_transaction(lambda step: Group.objects.create(name=step.event.group)),
            on(Close, "Closed").when(lambda step: step.context.total, because="Nothing is owed."),
            on(Waive, "Closed").allow(lambda step: step.actor.user.is_staff, because="Staff only."),
            on(Audited),
        ]

    class Closed(motive.Final): ...


def rows():
    return [list(model.objects.values()) for model in (Instance, DiaryEntry, OutboxIntent, Group)]


@pytest.fixture
def tab(alice):
    return services.start(Tab, 1, actor=alice)


def test_a_step_commits_the_head_a_diary_row_and_its_intents(alice, tab):
    after = services.advance(Tab, 1, Add(amount=Decimal("0.10")), actor=alice, request_id="r")
    assert (tab.position, after.position, after.state, after.id, after.ref) == (1, 2, ("Open",), "1", tab.ref)
    assert after == services.load(Tab, "1", actor=alice) and after.token != tab.token
    start, step = services.history(Tab, 1, actor=alice)
    assert (start.event, start.from_state, start.to_state) == ("start", (), ("Open",))
    assert (step.event, step.payload, step.request_id, step.actor.user) == ("Add", {"amount": "0.10"}, "r", alice)
    assert OutboxIntent.objects.values_list("name", "position").get() == ("Added", 2)
    assert services.advance(Tab, 1, Close(), actor=alice).done


def test_values_come_back_from_storage_unchanged():
    at = datetime(2030, 1, 2, 3, 4, 5, 6, UTC)
    bill = Bill(total=Decimal("1.500"), note="Å 🧾 %s {x}", big=2**80 + 1, day=at.date(), at=at, uuid=uuid4())
    services.start(Tab, 1, actor=SYSTEM, context=bill)
    loaded = services.load(Tab, 1, actor=SYSTEM).context
    assert loaded == bill and str(loaded.total) == "1.500"


@pytest.mark.postgres
@pytest.mark.django_db(transaction=True)
def test_a_step_is_a_locking_read_and_one_write(alice, tab, no_notifications):
    with CaptureQueriesContext(connection) as queries:
        services.advance(Tab, 1, Add(), actor=alice, token=tab.token, request_id="r")
    begin, read, _write, commit = (query["sql"] for query in queries)
    assert (begin, commit) == ("BEGIN", "COMMIT") and "FOR UPDATE" in read


@pytest.mark.parametrize(
    ("code", "event", "more"),
    [
        ("guard-failed", Close(), {}),
        ("forbidden", Waive(), {}),
        ("forbidden", Audited(), {}),
        ("unknown-event", Stranger(), {}),
        ("invalid-context", Add(amount=101), {}),
        ("invalid-context", Add(), {"context": {"note": 5}}),
        ("field-reserved", Add(), {"context": {"total": -5}}),
        ("malformed", Add(), {"context": {"note": "\0"}}),
        ("malformed", Add(), {"context": ["note"]}),
        ("too-large", Add(), {"context": {"note": "x" * 2**20}}),
        ("malformed", Add(), {"request_id": "send:1"}),
        ("malformed", Add(), {"request_id": ""}),
        ("request-id-reused", Add(), {"request_id": "used"}),
        ("conflict", Add(), {"token": "stale"}),
        ("conflict", Add(), {"token": ""}),
        ("internal-error", Join(group="taken"), {}),
    ],
)
def test_a_refusal_writes_nothing_and_leaves_the_callers_transaction_usable(alice, tab, code, event, more):
    with transaction.atomic():
        services.advance(Tab, 1, Join(group="taken"), actor=alice, request_id="used")
        before = rows()
        with refused(code):
            services.advance(Tab, 1, event, actor=alice, **more)
        assert rows() == before
        assert services.advance(Tab, 1, Add(), actor=alice).position == 3


def test_an_outage_is_no_refusal():
    class Fragile(motive.Chart):
        name = "fragile"

        class Open(motive.State):
            transitions = [on(Stall).in_transaction(stall)]

    services.start(Fragile, 1, actor=SYSTEM)
    with pytest.raises(OperationalError):
        services.advance(Fragile, 1, Stall(), actor=SYSTEM)
    assert services.load(Fragile, 1, actor=SYSTEM).position == 1


@pytest.mark.parametrize("point", ["after_lock", "before_write", "after_write", "before_commit"])
def test_a_crash_before_the_commit_takes_the_hosts_writes_with_it(alice, tab, point):
    before = rows()
    with crash_at(point), pytest.raises(Crash):
        services.advance(Tab, 1, Join(group="regulars"), actor=alice)
    assert rows() == before


def test_the_hosts_writes_run_once_and_never_for_a_replay(alice, tab):
    for replayed in (False, True):
        assert services.advance(Tab, 1, Join(group="regulars"), actor=alice, request_id="r").replayed is replayed
        assert Group.objects.all().delete()[0] == (not replayed)


def test_a_stale_token_is_a_conflict_that_carries_the_present_snapshot(alice, tab):
    present = services.advance(Tab, 1, Add(), actor=alice, token=tab.token)
    with refused("conflict") as caught:
        services.advance(Tab, 1, Add(), actor=alice, token=tab.token)
    assert caught.value.snapshot == present


def test_a_token_is_not_used_again_by_a_draft_with_the_same_id(alice, tab):
    services.discard(Tab, 1, actor=alice)
    assert services.start(Tab, 1, actor=alice).ref != tab.ref
    with refused("conflict"):
        services.advance(Tab, 1, Add(), actor=alice, token=tab.token)


def test_a_retry_gets_the_present_snapshot_even_with_a_stale_token_and_no_transition(alice, tab):
    request = {"actor": alice, "token": tab.token, "request_id": uuid4(), "context": {"note": "tip"}}
    services.advance(Tab, 1, Add(), **request)
    closed, before = services.advance(Tab, 1, Close(), actor=alice), rows()
    assert services.advance(Tab, 1, Add(), **request) == closed._replace(replayed=True)
    assert rows() == before


def test_a_request_id_is_bound_to_its_event_payload_context_and_actor_on_one_instance(alice, tab):
    services.advance(Tab, 1, Add(), actor=alice, request_id="r")
    for event, actor, context in [
        (Close(), alice, None),
        (Add(amount=2), alice, None),
        (Add(), alice, {"note": "x"}),
        (Add(), SYSTEM, None),
    ]:
        with refused("request-id-reused"):
            services.advance(Tab, Ref(tab.ref), event, actor=actor, context=context, request_id="r")
    services.start(Tab, 2, actor=alice)
    assert not services.advance(Tab, 2, Add(), actor=alice, request_id="r").replayed


def test_a_refused_request_does_not_use_up_its_id(alice, tab):
    with refused("guard-failed"):
        services.advance(Tab, 1, Close(), actor=alice, request_id="r")
    services.advance(Tab, 1, Add(), actor=alice)
    assert services.advance(Tab, 1, Close(), actor=alice, request_id="r").done


@pytest.mark.parametrize("id", [None, 7])
def test_a_retried_start_gives_the_instance_that_it_made(alice, bob, id, settings):
    settings.MOTIVE = {"MAX_DRAFTS": 1}
    first = services.start(Tab, id, actor=alice, request_id="r")
    assert services.start(Tab, id, actor=alice, request_id="r") == first._replace(replayed=True)
    assert services.start(Tab, id, actor=bob, request_id="r").ref != first.ref
    with refused("request-id-reused"):
        services.start(Tab, id, actor=alice, request_id="r", context={"note": "other"})
    for request_id in (None, "another"):
        with refused("conflict"):
            services.start(Tab, first.id, actor=alice, request_id=request_id)
    with refused("too-many-drafts"):
        services.start(Tab, actor=alice)


@pytest.mark.django_db(transaction=True)
def test_racing_starts_make_one_instance_and_racing_tokens_one_step():
    barrier, starts, steps = Barrier(4), [], []

    def race():
        barrier.wait(60)
        starts.append(services.start(Tab, actor=Actor("guest"), request_id="r"))
        barrier.wait(60)
        try:
            steps.append(services.advance(Tab, starts[0].id, Add(), actor=Actor("guest"), token=starts[0].token).state)
        except Refused as refusal:
            steps.append(refusal.code)
        connections.close_all()

    threads = [Thread(target=race) for _ in range(4)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert sorted(start.replayed for start in starts) == [False, True, True, True]
    assert steps.count("conflict") == 3 and Instance.objects.get().position == 2


CALLS = [
    services.load,
    services.history,
    services.commands,
    services.status,
    lambda chart, id, actor: services.advance(chart, id, Add(), actor=actor, token="x", request_id="r"),
]


@pytest.mark.parametrize("call", CALLS)
def test_anothers_draft_answers_as_a_missing_one_does(alice, bob, tab, call):
    services.advance(Tab, 1, Add(), actor=alice, request_id="r")
    lookalikes = [Actor(alice.pk), Actor(tab.owner.key), Actor("system:")]
    attempts = [(id, actor) for actor in (bob, *lookalikes) for id in (1, 404, Ref(tab.ref), Ref("no ref"))]
    answers = set()
    for id, actor in [*attempts, (1, SYSTEM), (str(tab.ref), SYSTEM)]:
        with refused("not-found") as caught:
            call(Tab, id, actor=actor)
        answers.add(str(caught.value))
    assert len(answers) == 1


def test_each_owner_has_ids_of_its_own_and_system_reaches_any_by_ref(alice, bob, tab):
    refs = [tab.ref, *(services.start(Tab, 1, actor=actor).ref for actor in (bob, SYSTEM))]
    services.advance(Tab, Ref(tab.ref), Audited(), actor=SYSTEM)
    assert [services.load(Tab, 1, actor=actor).position for actor in (alice, bob, SYSTEM)] == [2, 1, 1]
    assert [row.ref for row in services.instances(Tab, actor=bob)] == [refs[1]]
    assert [row.ref for row in services.instances(Tab, actor=SYSTEM)] == refs[::-1]


def test_a_ref_reaches_no_instance_of_another_chart(tab):
    with refused("not-found"):
        services.load(type("Other", (Tab,), {"name": "other"}), Ref(tab.ref), actor=SYSTEM)


def test_only_system_starts_on_anothers_behalf(alice, bob):
    services.start(Tab, 1, actor=SYSTEM, owner=alice, context={"total": 5})
    assert services.load(Tab, 1, actor=alice).context.total == 5
    with refused("forbidden"):
        services.start(Tab, 2, actor=bob, owner=alice)
    with refused("field-reserved"):
        services.start(Tab, 2, actor=bob, context={"total": 5})


@pytest.mark.parametrize("actor", [None, AnonymousUser(), Actor(""), Actor(" "), Actor(None), Actor("\0")])
def test_a_blank_actor_is_unauthenticated(actor):
    for call in (services.start, services.instances):
        with refused("unauthenticated"):
            call(Tab, actor=actor)


def test_a_key_is_no_actor_and_a_user_is_no_key():
    with pytest.raises(TypeError, match="not str"):
        services.start(Tab, actor="system:")
    with pytest.raises(TypeError, match="Pass a user directly"):
        Actor(AnonymousUser())


def test_another_model_that_authenticates_is_not_taken_for_the_user_with_its_key(alice, tab):
    device = Group(pk=alice.pk)
    device.is_authenticated = True
    with pytest.raises(TypeError, match="is not a user"):
        services.load(Tab, 1, actor=device)


@pytest.mark.parametrize("id", ["", "a b", "a/b", "a\n", "é", "x" * 201, True, 1.5, b"1"], ids=lambda id: repr(id)[:9])
def test_a_bad_id_is_malformed(id):
    for call in (services.start, services.load):
        with refused("malformed"):
            call(Tab, id, actor=SYSTEM)


def test_commands_say_what_this_actor_could_fire_and_why_not(alice, tab):
    before = rows()
    options = {option.name: (option.enabled, option.reason) for option in services.commands(Tab, 1, actor=alice)}
    free = (True, None)
    assert options == {"Add": free, "Join": free, "Close": (False, "Nothing is owed."), "Waive": (False, "Staff only.")}
    assert rows() == before
    alice.is_staff = True
    services.advance(Tab, 1, Waive(), actor=alice)
    assert services.commands(Tab, 1, actor=alice) == []


def test_instances_are_found_by_state(alice, tab):
    services.start(Tab, 2, actor=alice)
    services.advance(Tab, 2, Add(), actor=alice), services.advance(Tab, 2, Close(), actor=alice)
    assert [services.instances(Tab, actor=alice, state=state).get().id for state in ("Open", "Closed")] == ["1", "2"]
    with refused("unknown-state"):
        services.instances(Tab, actor=alice, state="Opne")


def test_the_async_twins_give_the_same_answers(alice):
    @async_to_sync
    async def session():
        await services.astart(Tab, 1, actor=alice)
        with refused("guard-failed"):
            await services.aadvance(Tab, 1, Close(), actor=alice)
        await services.aadvance(Tab, 1, Add(), actor=alice)
        assert [row.id async for row in await services.ainstances(Tab, actor=alice)] == ["1"]
        return [await twin(Tab, 1, actor=alice) for twin in (services.aload, services.ahistory, services.acommands)]

    assert session() == [call(Tab, 1, actor=alice) for call in (services.load, services.history, services.commands)]
