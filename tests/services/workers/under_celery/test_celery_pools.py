"""Sharing a Celery worker with the project's own tasks, and filling its pool."""

import json
import signal
import time
from itertools import count
from subprocess import TimeoutExpired
from threading import Event

import pytest
from celery import Celery

from motive_django.models import OutboxIntent
from tests.app.depot import AsyncChore, QuickChore, SlowChore, Subscription
from tests.support.depot import assign, check_timers_are_prompt, failures, most_at_once, start, state_of
from tests.support.locks import threads
from tests.support.servers import wait_until

PREFIXED = json.dumps({"global_keyprefix": "shop:"})


@pytest.fixture
def own_task(processes, redis):
    """Sends one of the project's own tasks. Every key of the broker has a prefix, as on a shared Redis."""
    processes.configure(redis=redis)
    processes.env["TEST_BROKER_OPTIONS"] = PREFIXED
    with Celery(broker=redis.url, broker_transport_options=json.loads(PREFIXED), set_as_current=False) as app:
        yield lambda key, seconds=0: app.send_task("depot.own_task", [key, seconds])


def longest_wait(own_task, journal):
    """Of the project's own tasks, which are sent one after the other."""
    waits = []
    for number in range(3):
        sent = time.time()
        own_task(f"task {number}")
        waits.append(journal.wait_for_successes("own task", number + 1)[-1].at - sent)
    print(f"The project's own tasks waited at most {max(waits):.2f} s.")
    return max(waits)


@pytest.mark.heavy
def test_neither_a_backlog_nor_the_projects_own_tasks_crowd_the_other_out(processes, redis, journal, own_task):
    def keep_the_queue_full():
        for number in count():
            own_task(f"filler {number}", 0.02)
            wait_until(lambda: enough.is_set() or redis.client.llen("shop:celery") < 10)
            if enough.is_set():
                return

    processes.celery()
    assign(SlowChore, *["slow"] * 2000, seconds=0.05)
    wait_until(lambda: len({call.pid for call in journal.running("slow")}) == 2)
    assert longest_wait(own_task, journal) < 3.5  # the slice that is running, and those of the wake-ups ahead
    assert OutboxIntent.objects.all().delete()[0] > 1000

    enough = Event()
    with threads() as spawn:
        spawn(keep_the_queue_full)
        try:
            journal.wait_for_successes("own task", 30)
            assign(QuickChore, "quick")
            check_timers_are_prompt(most_late=3)  # a wake-up waits its turn in the queue
            journal.wait_for_successes("quick")
            wait_until(lambda: redis.client.llen("shop:celery"))  # the project's tasks are still coming
        finally:
            enough.set()


@pytest.mark.heavy
@pytest.mark.parametrize("pool", ["threads", "gevent"])
def test_a_backlog_fills_a_pool_of_sixty_and_a_stop_lets_its_work_finish(processes, journal, own_task, pool):
    worker = processes.celery("-P", pool, concurrency=60)
    assign(SlowChore, *["slow"] * 3000, seconds=0.3)
    wait_until(lambda: len(journal.running("slow")) >= 55)
    began = time.time()
    waited = longest_wait(own_task, journal)
    journal.wait_for_successes("slow", 600)
    ended = time.time()
    worker.signal(signal.SIGTERM), worker.wait()
    calls = journal.calls("slow")
    average = sum(max(min(call.ended, ended) - max(call.at, began), 0) for call in calls) / (ended - began)
    print(f"On average {average:.0f} handlers were in flight, and at most {most_at_once(calls)}.")
    assert average > 30 and most_at_once(calls) <= 60 and waited < 3.5
    assert OutboxIntent.objects.filter(fence=None, attempts=0).count() == 3000 - len(journal.succeeded("slow"))
    assert not journal.running() and not failures()


@pytest.mark.heavy
def test_a_pool_that_hangs_does_other_work_and_past_a_soft_time_limit_a_stop_still_waits(processes, journal, own_task):
    journal.close("hung")
    assign(SlowChore, "hung")
    worker = processes.celery("--soft-time-limit", "6", concurrency=1)
    journal.wait_for_starts("hung")
    assign(QuickChore, "other"), assign(AsyncChore, "other")
    subscription = start(Subscription)
    journal.wait_for_successes("other", 2), wait_until(lambda: state_of(Subscription, subscription) == "Paid")

    worker.wait_for("Soft time limit").popen.terminate()
    worker.wait_for("Warm shutdown")
    with pytest.raises(TimeoutExpired):
        worker.popen.wait(2)
    journal.open(), worker.wait()
    assert len(journal.succeeded("hung")) == 1 and not OutboxIntent.objects.exists()
    assert "SoftTimeLimitExceeded" not in worker.output


@pytest.mark.once
def test_no_wake_up_is_added_to_one_that_waits_even_with_a_key_prefix(processes, redis, journal, own_task):
    processes.script("""
        import time
        from tests.support.depot import assign
        from tests.app.depot import QuickChore
        until = time.monotonic() + 0.5
        while time.monotonic() < until:
            assign(QuickChore, "quick")
    """).wait()
    assert OutboxIntent.objects.count() > 3 and redis.client.llen("shop:celery") == 1
