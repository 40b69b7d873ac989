"""What holds across worker processes, even when one is killed or has no connection to spare."""

import signal
import time

import pytest
from django.db import transaction
from django.utils import timezone

from motive_django.models import Instance, OutboxIntent
from tests.app import depot
from tests.app.depot import LIMIT, RATE
from tests.support.depot import (
    assign,
    check_timers_are_prompt,
    connections_of,
    failures,
    most_at_once,
    start,
    wait_for_leases_to_end,
    wait_until_settled,
)  # fmt: skip
from tests.support.servers import wait_until

pytestmark = pytest.mark.heavy


def test_limits_and_rates_hold_across_three_workers_of_which_one_is_killed(processes, journal):
    processes.configure(LEASE=2)
    workers = {worker.popen.pid: worker for worker in processes.motive_workers(3, "--concurrency", "3")}
    journal.close("limited intent held", "limited activity held")
    with transaction.atomic():
        assign(depot.LimitedChore, *["limited intent held"] * LIMIT, *["limited intent"] * 20, seconds=0.05)
        assign(depot.RatedChore, *["rated intent"] * 4 * RATE)
        for number in range(LIMIT + 20):
            start(depot.LimitedShift, label="limited activity" + " held" * (number < LIMIT), seconds=0.05)
        for _ in range(4 * RATE):
            start(depot.RatedShift, label="rated activity")
    held = journal.wait_for_starts("limited", 2 * LIMIT)
    wait_for_leases_to_end()
    workers[held[0].pid].kill()
    killed_at = time.time()
    journal.open(), wait_until_settled()

    for label in ("limited intent", "limited activity"):
        calls = journal.calls(label)
        for call in calls:
            call.ended = killed_at if call.error == "unfinished" else call.ended
        assert most_at_once(calls) == LIMIT and len({call.pid for call in calls}) > 1
        assert len({call.key for call in journal.succeeded(label)}) == LIMIT + 20
    for label in ("rated intent", "rated activity"):
        starts = sorted(call.at for call in journal.calls(label))
        gaps = [later - earlier for earlier, later in zip(starts, starts[RATE:], strict=False)]
        print(f"{label}: {RATE + 1} starts took from {min(gaps):.3f} to {max(gaps):.3f} s.")
        # A function notes its start a moment after the worker has called it.
        assert min(gaps) > 0.9 and len({call.key for call in journal.succeeded(label)}) == 4 * RATE
    wait_until(lambda: Instance.objects.filter(state="Done").count() == LIMIT + 20 + 4 * RATE)
    assert not failures()


def test_a_chain_of_ordered_intents_keeps_its_order_and_loses_nothing_when_its_worker_is_killed(processes, journal):
    processes.configure(LEASE=1)
    workers = {worker.popen.pid: worker for worker in processes.motive_workers(2, "--concurrency", "2")}
    labels = [f"step {number:03}" for number in range(200)]
    journal.close(labels[150])
    assign(depot.OrderedChore, *labels)
    (held,) = journal.wait_for_starts(labels[150])
    workers.pop(held.pid).kill()
    assert OutboxIntent.objects.filter(fence__isnull=False).count() > 1
    unsettled = labels[-OutboxIntent.objects.count() :]
    journal.open(), wait_until_settled()
    assert [call.label for call in journal.calls()] == labels[:151] + unsettled and len(unsettled) >= 50
    assert {call.attempt for call in journal.calls()} == {1} and not failures()


def test_leases_are_renewed_while_handlers_hold_every_connection_of_djangos_pool(processes, journal):
    processes.configure(LEASE=1.5)
    journal.close("query")
    assign(depot.SlowChore, *["query"] * 20)  # the size of the pool
    (worker,) = processes.motive_workers(1, "--concurrency", "30", TEST_DATABASE="pool", PGAPPNAME="pooled")
    journal.wait_for_starts("query", 20)
    wait_until(lambda: connections_of("pooled") >= 20 + 1)  # and the dispatcher has its own
    check_timers_are_prompt()
    wait_for_leases_to_end()
    assert OutboxIntent.objects.filter(due_at__gt=timezone.now(), lapses=None).count() == 20
    worker.signal(signal.SIGTERM), journal.open(), worker.wait()
    assert len(journal.succeeded()) == len(journal.calls()) == 20 and not OutboxIntent.objects.exists()
