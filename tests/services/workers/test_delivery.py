"""Intents, from the commit to their handlers, in one process."""

import socket
from datetime import timedelta
from threading import Event, Thread

import pytest
from django.contrib.auth.models import Group
from django.core.management import CommandError, call_command
from django.db import connection, connections, transaction

import motive_django as motive
from motive_django import Actor, on, services
from motive_django.chart.definition import handlers
from motive_django.models import Failure, OutboxIntent
from motive_django.services.workers import inline, runners, wakeups
from motive_django.testing import Crash, crash_at, drain, travel
from testproject import celery_app
from tests.support.servers import wait_until

pytestmark = pytest.mark.django_db
CLERK = Actor("the clerk")
DAY = timedelta(days=1)


class Write(motive.Command):
    texts: list[str]


class Memo(motive.Intent):
    text: str


class Desk(motive.Chart):
    name = "desk"

    class Open(motive.State):
        transitions = [on(Write).emit(lambda step: [Memo(text=text) for text in step.event.texts])]


def write(*texts, id=1):
    if not services.instances(Desk, actor=CLERK).filter(id=id).exists():
        services.start(Desk, id, actor=CLERK)
    return services.advance(Desk, id, Write(texts=texts), actor=CLERK)


def status():
    return services.status(Desk, 1, actor=CLERK)


class Inbox(list):
    """Registers a handler that notes its calls, and raises for the texts in `failing`."""

    def __init__(self, failing=(), **options):
        self.failing, self.deliveries = set(failing), []
        motive.handler(Memo, **options)(self)

    def __call__(self, intent, delivery):
        self.append(intent.text)
        self.deliveries.append(delivery)
        if intent.text in self.failing:
            raise OSError("No \0 route \ud800 to host")


def test_each_intent_is_delivered_with_a_key_of_its_own_and_its_origin():
    inbox = Inbox()
    snapshot = write(*["same"] * 450)
    assert inbox == [] and drain() == 450 and drain() == 0
    assert len({delivery.key for delivery in inbox.deliveries}) == 450
    assert inbox.deliveries[0][1:] == (1, "desk", snapshot.ref, "1", CLERK, 2)
    assert not OutboxIntent.objects.exists()


def test_a_failing_intent_is_retried_with_its_key_until_its_attempts_run_out():
    inbox = Inbox({"bad"}, attempts=3)
    write("good", "bad", "good")
    drain(), drain()
    assert inbox == ["good", "bad", "good"] and status() == "recovering"
    for days in range(1, 5):
        with travel(days * DAY):
            drain()
    tries = [delivery for text, delivery in zip(inbox, inbox.deliveries, strict=True) if text == "bad"]
    assert [(each.key, each.attempt) for each in tries] == [(tries[0].key, n) for n in (1, 2, 3)]
    kinds = list(Failure.objects.order_by("number").values_list("kind", flat=True))
    assert kinds == ["intent-failed", "intent-failed", "intent-exhausted"] and status() == "faulted"
    assert write().position == 3


def test_the_default_attempts_are_spread_over_about_three_days_with_jitter():
    totals = {sum(map(handlers.backoff, range(1, handlers.ATTEMPTS)), timedelta()) for _ in range(20)}
    assert len(totals) > 1 and min(totals) > 2 * DAY and max(totals) < 3.5 * DAY


def test_an_ordered_intent_holds_back_only_the_later_ones_of_its_instance():
    inbox = Inbox({"b"}, ordered=True, attempts=2)
    ref = write("a", "b", "c").ref
    write("d"), write("elsewhere", id=2)
    for days in range(3):
        with travel(days * DAY):
            drain()
    assert sorted(inbox) == ["a", "b", "b", "elsewhere"] and status() == "faulted"
    inbox.clear(), inbox.failing.clear()
    services.ops.retry(ref, actor=motive.SYSTEM, reason="The receiver is back.")
    drain()
    assert inbox == ["b", "c", "d"] and status() == "running"


def test_a_worker_takes_only_its_queues():
    inbox = Inbox(queue="memos")
    write("a")
    call_command("motive_worker", "--once", "--queue=default")
    assert inbox == []
    with pytest.raises(CommandError, match=r'No handler has the queue "memo"\. Did you mean "memos"'):
        call_command("motive_worker", "--once", "--queue=memo")
    call_command("motive_worker", "--once", "--queue=memos")
    assert inbox == ["a"]


def test_an_intent_that_this_process_has_no_handler_for_is_left_for_another():
    write("a")
    assert drain() == 0
    assert OutboxIntent.objects.get().attempts == 0


@pytest.mark.parametrize("first_fails", [False, True])
def test_a_worker_whose_lease_lapsed_cannot_overwrite_its_successor(first_fails):
    @motive.handler(Memo, attempts=3)
    def stall(intent, delivery):
        if delivery.attempt == 1:
            with travel(DAY):
                drain()
        if delivery.attempt == 2 or first_fails:
            raise OSError(f"attempt {delivery.attempt}")

    write("a")
    drain()
    assert OutboxIntent.objects.get().attempts == 2
    assert Failure.objects.get().detail == "OSError: attempt 2"


def test_a_lapsed_batch_costs_no_attempt_and_is_then_claimed_singly():
    inbox = Inbox(attempts=1)
    write("a", "b", "c")
    runners._seconds["Memo"] = 1e-4
    with crash_at("after_handler"), pytest.raises(Crash):
        drain()
    assert drain() == 0 and OutboxIntent.objects.filter(attempts=0, fence__isnull=False).count() == 3
    with travel(DAY):
        assert [inline.run_jobs({None}) for _ in range(4)] == [1, 1, 1, 0]
    assert inbox == ["a", "a", "b", "c"]


def test_batches_follow_the_measured_time_of_the_handler(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(runners, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    motive.handler(Memo)(lambda intent, delivery: clock.insert(0, clock[0] + float(intent.text)))
    write(*["0.0049"] * 11, *["1"] * 20)
    left = []
    for _ in range(4):
        inline.run_jobs({None})
        left.append(OutboxIntent.objects.filter(fence=None).count())
    assert left == [30, 20, 19, 18]


@pytest.mark.postgres
def test_a_batch_reads_no_more_of_a_sudden_backlog_than_it_needs():
    def rows_read():
        with connection.cursor() as cursor:
            counted = "seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables"
            cursor.execute(f"SELECT {counted} WHERE relname = %s", [OutboxIntent._meta.db_table])
            return cursor.fetchone()[0]

    Inbox()
    write(*["queued"] * 20_000)
    runners._seconds["Memo"] = runners.BATCH_SECONDS / 20
    connection.cursor().execute("DISCARD PLANS")  # those from an empty table last only a short while
    before = rows_read()
    assert inline.run_jobs({None})
    assert rows_read() - before < 500


@pytest.mark.django_db(transaction=True)
def test_a_handler_that_hangs_frees_the_rest_of_its_batch(settings):
    settings.MOTIVE = {"LEASE": timedelta(seconds=0.6)}
    seen = []

    @motive.handler(Memo)
    def hang(intent, delivery):
        seen.append(intent.text)
        assert not connection.in_atomic_block
        if intent.text == "slow":
            wait_until(lambda: OutboxIntent.objects.filter(fence=None).count() == 2)

    write("slow", "b", "c")
    runners._seconds["Memo"] = 1e-4
    drain()
    assert seen == ["slow", "b", "c"] and not Failure.objects.exists()


def test_a_coroutine_that_nothing_awaits_is_no_delivery():
    async def mail(intent): ...

    motive.handler(Memo)(lambda intent, delivery: mail(intent))
    write("a")
    drain()
    assert "gave a coroutine" in Failure.objects.get().detail and status() == "recovering"


@pytest.mark.postgres
@pytest.mark.django_db(transaction=True)
def test_a_handler_that_loses_its_connection_fails_alone():
    @motive.handler(Memo)
    def query(intent, delivery):
        if intent.text == "cut":
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_terminate_backend(pg_backend_pid())")
        Group.objects.create(name=intent.text)

    write("cut", "next")
    drain()
    assert Group.objects.get().name == "next" and Failure.objects.get().kind == "intent-failed"


@pytest.mark.django_db(transaction=True)
def test_workers_side_by_side_never_share_an_intent():
    inbox, go = Inbox(), Event()
    for id in range(4):
        write(*(f"{id}-{n}" for n in range(100)), id=id)

    def work():
        go.wait()
        try:
            while inline.run_jobs({None}):
                pass
        finally:
            connections.close_all()

    threads = [Thread(target=work) for _ in range(4)]
    [thread.start() for thread in threads], go.set(), [thread.join() for thread in threads]
    assert len(inbox) == len(set(inbox)) == 400


@pytest.mark.django_db(transaction=True)
def test_eager_mode_delivers_after_the_outermost_commit_and_never_after_a_rollback(monkeypatch):
    monkeypatch.setitem(celery_app.conf, "CELERY_TASK_ALWAYS_EAGER", True)
    seen = []

    @motive.handler(Memo, queue="memos")
    def answer(intent, delivery):
        seen.append(intent.text)
        if intent.text == "kept":
            write("answer")
            raise OSError

    with transaction.atomic():
        write("rolled back")
        transaction.set_rollback(True)
    with transaction.atomic():
        write("kept")
        with transaction.atomic():
            write("savepoint")
            transaction.set_rollback(True)
        assert seen == []
    assert seen == ["kept", "answer"]


@pytest.mark.once
def test_waking_changes_neither_the_hosts_queues_nor_its_socket_timeout(redis, monkeypatch):
    assert wakeups.route(celery_app, "memos") == "memos" and "memos" not in celery_app.amqp.queues
    timeouts = []
    monkeypatch.setattr(socket, "setdefaulttimeout", timeouts.append)
    link = celery_app.connection_for_write(redis.url)
    link.connect()
    wakeups._disconnect(celery_app.amqp.Producer(link))
    assert not link.connected and set(timeouts) <= {socket.getdefaulttimeout()}
