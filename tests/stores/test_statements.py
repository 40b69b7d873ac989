"""How many statements each hot call makes, and that they are made as the project's own are."""

from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.conf import settings
from django.db import connection, transaction
from django.db.backends.utils import CursorWrapper
from django.test.utils import CaptureQueriesContext

import motive_django as motive
from motive_django import on, services
from motive_django.models import DiaryEntry
from motive_django.services.workers import dispatcher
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
        (3, lambda: services.start(Tally, 2, actor=OWNER)),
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
    assert dispatcher.work_once({None}) == 1  # alone, until the handler has been timed
    with statements(4):  # with the looks for due intents and due messages
        assert dispatcher.work_once({None}) > 1


def test_a_tracer_that_wraps_the_cursor_sees_a_step(draft, monkeypatch):
    """As Debug Toolbar does."""
    seen, usual = [], connection.cursor

    class Traced(CursorWrapper):
        def execute(self, query, params=None):
            seen.append(query)
            return self.cursor.execute(query, params)

    monkeypatch.setattr(connection, "cursor", lambda: Traced(usual(), connection))
    services.advance(Tally, 1, Tap(), actor=OWNER)
    lock, write = seen
    assert "FOR UPDATE" in lock and "INSERT INTO motive_django_diaryentry" in write


def test_a_tracer_that_gives_psycopg_a_cursor_class_sees_a_step(draft, monkeypatch):
    """As OpenTelemetry does."""
    seen = []

    class Traced(connection.connection.cursor_factory):
        def execute(self, query, *args, **kwargs):
            seen.append(query)
            return super().execute(query, *args, **kwargs)

    monkeypatch.setattr(connection.connection, "cursor_factory", Traced)
    services.advance(Tally, 1, Tap(), actor=OWNER)
    lock, write = seen
    assert "FOR UPDATE" in lock and "INSERT INTO motive_django_diaryentry" in write


OPTIONS = [{}, {"server_side_binding": True}]
if settings.TEST_DATABASE != "pgbouncer":  # ours is not set up for prepared statements
    OPTIONS.append({"server_side_binding": True, "prepare_threshold": 2})


@pytest.fixture(params=OPTIONS, ids=str)
def options(request, monkeypatch):
    disconnect()
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", connection.settings_dict["OPTIONS"] | request.param)
    yield request.param
    disconnect()


def disconnect():
    connection.close()
    connection.close_pool()


def test_statements_are_prepared_only_if_the_project_asks_django_to(options, draft):
    for _ in range(20):
        services.advance(Tally, 1, Tap(), actor=OWNER)
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) > 0 FROM pg_prepared_statements WHERE statement LIKE '%FOR UPDATE%'")
        assert cursor.fetchone() == ("prepare_threshold" in options,)


@pytest.mark.parametrize("reset", ["DISCARD ALL", "DEALLOCATE ALL"])
def test_steps_outlive_resets_of_the_session(options, draft, reset):
    for _ in range(3):
        for _ in range(10):
            services.advance(Tally, 1, Tap(), actor=OWNER)
        with connection.cursor() as cursor:
            cursor.execute(reset)
    assert services.load(Tally, 1, actor=OWNER).context.count == 30


def test_text_that_looks_like_sql_stays_a_value(options, draft):
    text = "'); --%s%(x)s$1\\{previous}"
    services.advance(Tally, 1, Tap(), actor=OWNER, request_id=text)
    assert DiaryEntry.objects.filter(request_id=text).count() == 1


def test_steps_outlive_rollbacks_and_a_change_of_time_zone(options, draft):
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
