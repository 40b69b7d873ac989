"""Faults that a test plants in the engine, to show that the checker can fail."""

import time
from unittest.mock import patch

from django.db import transaction

from motive_django import EffectFailed
from motive_django.services.effects import attempts
from motive_django.services.step import reporting
from motive_django.services.step.requests import Request
from motive_django.stores import DjangoSnapshotStore, IntentRow, messages, outbox, permits, sql
from tests.chaos import journal


def no_row_lock():
    read = DjangoSnapshotStore.read

    def unlocked(store, key, lock=None):
        head = read(store, key)
        time.sleep(0.01)  # widens the race, so that a short run meets it
        return head

    return patch.object(DjangoSnapshotStore, "read", unlocked)


def no_fence():
    return patch.object(outbox, "_under_fence", lambda numbers, fences: sql.among("number", numbers))


def limit_ignored():
    """Nothing runs until the load has ended, so that there is a backlog to run all at once."""
    return patch.object(permits, "used", lambda name, except_by="": 100 if clients_are_busy() else -100)


def clients_are_busy():
    return time.time() - (journal.folder() / "operations.jsonl").stat().st_mtime < 1


def one_handler_comes_last():
    """Its intents are all delivered once the load has ended, so only the check for starvation can tell."""
    lease = outbox.lease

    def passing_over(name, limit, *args, **kwargs):
        return lease(name, 0 if name == "Awaited" and clients_are_busy() else limit, *args, **kwargs)

    return patch.object(outbox, "lease", passing_over)


def one_chart_comes_last():
    due = messages.due
    return patch.object(
        messages, "due", lambda chart, *args: [] if chart == "offer" and clients_are_busy() else due(chart, *args)
    )


def told_events_come_last():
    receivers = outbox.receivers
    return patch.object(outbox, "receivers", lambda *args: [] if clients_are_busy() else receivers(*args))


def outbox_after_commit():
    update = DjangoSnapshotStore.update

    def in_two_transactions(store, head, values, entry=None, intents=()):
        def write_outbox():
            reporting.crash_point("after_commit")
            sql.insert(sql.OUTBOX, ("instance_id", *IntentRow._fields), [(head.number, *row) for row in intents])

        written = update(store, head, values, entry)
        if written and intents:
            transaction.on_commit(write_outbox)
        return written

    return patch.object(DjangoSnapshotStore, "update", in_two_transactions)


def request_id_ignored():
    return patch.object(Request, "with_id", lambda request, request_id: request)


def claim_released_on_timeout():
    attempt = attempts.call_effect

    def taking_silence_for_no(*args, **kwargs):
        outcome = attempt(*args, **kwargs)
        return EffectFailed() if isinstance(outcome, TimeoutError) else outcome

    return patch.object(attempts, "call_effect", taking_silence_for_no)


PLANTS = {
    plant.__name__: plant
    for plant in (
        no_row_lock,
        no_fence,
        limit_ignored,
        one_handler_comes_last,
        one_chart_comes_last,
        told_events_come_last,
        outbox_after_commit,
        request_id_ignored,
        claim_released_on_timeout,
    )
}
