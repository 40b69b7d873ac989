"""How many statements each hot call makes, and when they are prepared."""

from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.conf import settings
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

import motive_django as motive
from motive_django import on, services
from motive_django.services import worker
from tests.support.refusals import refused

pytestmark = [pytest.mark.postgres, pytest.mark.django_db(transaction=True)]
OWNER = motive.Actor("owner")


class Tap(motive.Command): ...


class Wait(motive.Command): ...


class Buy(motive.Command): ...


class Tapped(motive.Intent): ...


class Taps(motive.Context):
    count: int = 0


class Tally(motive.Chart[Taps]):
    name = "tally"

    class Open(motive.State):
        editable = ["count"]
        transitions = [
            on(Tap).assign(lambda step: {"count": step.context.count + 1}).emit(lambda step: [Tapped()] * 3),
            on(Wait, "Waiting"),
            on(Buy, "Bought").effect(lambda call: "receipt"),
        ]

    class Waiting(motive.State):
        transitions = [motive.after(timedelta(days=1), "Open"), on(Tap)]

    class Bought(motive.Final): ...


@contextmanager
def statements(count):
    with CaptureQueriesContext(connection) as captured:
        yield
    texts = [query["sql"] for query in captured if query["sql"] not in ("BEGIN", "COMMIT", "ROLLBACK")]
    assert len(texts) == count, "\n".join(texts)


@pytest.fixture
def draft():
    return services.start(Tally, 1, actor=OWNER)


def test_a_step_is_a_lock_and_a_write(draft):
    with statements(2):
        services.advance(Tally, 1, Tap(), actor=OWNER, token=draft.token, request_id="one")


def test_a_timer_that_is_not_due_costs_a_step_nothing(draft):
    with statements(4):
        services.advance(Tally, 1, Wait(), actor=OWNER)
    with statements(2):
        services.advance(Tally, 1, Tap(), actor=OWNER, request_id="one")


def test_an_autosave_is_a_lock_and_a_write_if_anything_changed(draft):
    with statements(2):
        services.autosave(Tally, 1, actor=OWNER, context={"count": 1}, base={"count": 0})
    with statements(1):
        services.autosave(Tally, 1, actor=OWNER, context={"count": 1}, base={"count": 0})


@pytest.mark.parametrize(
    ("count", "call"),
    [
        (1, lambda: services.load(Tally, 1, actor=OWNER)),
        (1, lambda: services.commands(Tally, 1, actor=OWNER)),
        (2, lambda: services.history(Tally, 1, actor=OWNER)),
        (4, lambda: services.start(Tally, 2, actor=OWNER)),
        (2, lambda: services.start(Tally, 2, actor=motive.SYSTEM)),
        (3, lambda: services.enqueue(Tally, 1, Tap(), actor=OWNER)),
        (12, lambda: services.send(Tally, 1, Buy(), actor=OWNER)),
    ],
    ids=["load", "commands", "history", "start", "start by SYSTEM", "enqueue", "send"],
)
def test_other_calls_make_a_fixed_number_of_statements(draft, count, call):
    with statements(count):
        call()


def test_a_batch_is_one_claim_and_one_settle(draft):
    motive.handler(Tapped)(lambda intent, delivery: None)
    for _ in range(10):
        services.advance(Tally, 1, Tap(), actor=OWNER)
    assert worker.work_once({None}) == 1  # alone, until the handler has been timed
    with statements(4):  # with the looks for due intents and due messages
        assert worker.work_once({None}) > 1


def disconnect():
    connection.close()
    connection.close_pool()


def prepared():
    with connection.cursor() as cursor:
        cursor.execute("SELECT statement FROM pg_prepared_statements")
        return [statement for (statement,) in cursor.fetchall()]


def test_statements_are_prepared_only_on_a_direct_connection(draft, django_user_model):
    for _ in range(20):
        services.advance(Tally, 1, Tap(), actor=OWNER)
        django_user_model.objects.count()
    assert any("FOR UPDATE" in text for text in prepared()) == (settings.TEST_DATABASE != "pgbouncer")
    assert not any("auth_user" in text for text in prepared())


def test_a_project_can_turn_preparing_off(draft, monkeypatch):
    disconnect()
    monkeypatch.setitem(connection.settings_dict["OPTIONS"], "prepare_threshold", None)
    for _ in range(20):
        services.advance(Tally, 1, Tap(), actor=OWNER)
    assert prepared() == []
    disconnect()


def test_prepared_steps_outlive_rollbacks_and_a_change_of_time_zone(draft):
    for number in range(30):
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET LOCAL TIME ZONE 'Asia/Tokyo'")
            services.advance(Tally, 1, Tap(), actor=OWNER)
            if number % 10 == 9:
                with refused("conflict"):
                    services.advance(Tally, 1, Tap(), actor=OWNER, token="stale")
    diary = services.history(Tally, 1, actor=OWNER)
    assert len(diary) == 31
    assert timedelta(0) < diary[-1].at - diary[0].at < timedelta(minutes=5)


@pytest.mark.parametrize("table", ["motive_django_outboxintent", "motive_django_message"])
def test_no_statistics_can_send_a_look_up_by_number_through_another_index(table):
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(f"ALTER TABLE {table} DROP CONSTRAINT {table}_pkey")
        cursor.execute("SET LOCAL enable_seqscan = off")
        cursor.execute(f"EXPLAIN DELETE FROM {table} WHERE number = 1")
        plan = str(cursor.fetchall())
        transaction.set_rollback(True)
    assert "Seq Scan" in plan and "Index" not in plan
