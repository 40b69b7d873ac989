"""Running activities. Each goes alone, and its outcome returns as a message."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from inspect import iscoroutine
from typing import Any

from motive_django.chart import codec, registry
from motive_django.chart.compiler import Machine
from motive_django.chart.definition import SYSTEM, Actor, Call, Event, Ref, functions, handlers
from motive_django.chart.definition.handlers import Activity
from motive_django.chart.errors import BadField, Refused, printable
from motive_django.chart.fold import upgrades
from motive_django.conf import get_settings
from motive_django.services.step import locking, reporting, requests
from motive_django.services.step.commit import store_upgrade
from motive_django.services.step.mailbox import add_message
from motive_django.services.step.requests import Request
from motive_django.services.workers import leases, runners
from motive_django.stores import outbox
from motive_django.stores.outbox import LeasedRow

MAX_REASON = 1000


def perform(machine: Machine, more: Callable[[], None]) -> int:
    """Run one due activity of a chart, if there is one."""
    lease = get_settings().LEASE
    fence, rows = outbox.lease(handlers.activity_lane(machine.name), 1, lease, registry.versions())
    for row in rows:
        more()
        try:
            with leases.renewed(lambda: outbox.extend([rows[0].number], fence, lease)) as kept:
                outcome = _run(machine, row, fence, kept)
        except Exception as error:
            runners.fail(row, fence, row.attempts, error, final=row.attempts >= handlers.ATTEMPTS)
        else:
            if not isinstance(outcome, Exception):
                _conclude(machine, row, fence, outcome)
    return len(rows)


def _run(machine: Machine, row: LeasedRow, fence: str, kept: leases.Lease) -> Request | Exception | None:
    """The outcome to post, or None if there is none, or the error that has put the activity off."""
    activity, call = _prepare(machine, row, fence)
    if activity is None:
        why = "An activity was dropped: its state was left, or the chart no longer has it."
        reporting.record(row.chart, call.ref, "stale", why, target=row.key)
        return None
    kept.until = time.monotonic() + activity.timeout.total_seconds()
    try:
        # A death is no answer, so it is tried again even when one exception would end the activity.
        if row.attempts > max(activity.attempts, handlers.ATTEMPTS):
            raise RuntimeError("Its last attempt died, or outlived its timeout.")
        with runners.outside():
            result = activity.fn(call)
        event = _done(activity, result)
        outcome = requests.of_event(machine, event, SYSTEM) if event else None
        if outcome:
            _require_storable(machine, row, outcome)
        return outcome
    except Exception as error:
        final = row.attempts >= activity.attempts
        failed = _failed_event(activity.failed, error) if final and activity.failed else None
        if failed is None:
            runners.fail(row, fence, row.attempts, error, final=final)
            return error
        reporting.record(row.chart, call.ref, "activity-failed", error, target=row.key)
        return requests.of_event(machine, failed, SYSTEM)


def _failed_event(kind: type[Event], error: Exception) -> Event | None:
    """It gets the exception's text or, if its field cannot hold that, as much as it can."""
    names = kind.model_fields.keys() & set(handlers.FAILURE_FIELDS)
    for text in (printable(str(error)[:MAX_REASON]), type(error).__name__, ""):
        with suppress(Refused):
            return codec.build(kind, dict.fromkeys(names, text))
    return None


def _require_storable(machine: Machine, row: LeasedRow, outcome: Request) -> None:
    """A result that the chart cannot store is the activity's failure. Other errors are left to its message."""
    try:
        run = locking.read(machine, {"number": row.instance_id}, SYSTEM).run(SYSTEM)
        run.fire(outcome.event)
        run.encode(None)
    except Refused as refusal:
        if isinstance(refusal.__cause__, BadField):
            raise refusal.__cause__ from None
        if refusal.code in ("invalid-input", "invalid-context", "malformed", "too-large"):
            raise


def _prepare(machine: Machine, row: LeasedRow, fence: str) -> tuple[Activity | None, Call]:
    key, task, state = {"number": row.instance_id}, json.loads(row.payload), row.state
    if row.version == machine.version:
        instance = locking.read(machine, key, SYSTEM)
    else:
        with locking.atomic():
            instance = locking.lock(machine, key)
            store_upgrade(instance)
            state = outbox.state_of(row.number, fence)
    if instance.head.version > machine.version:
        raise Refused("version-mismatch")
    _, context = instance.restore(task["version"], task["state"], "", task["context"])
    event = None
    with suppress(KeyError, Refused):  # a timer, the start, or an event that a deploy has changed since
        event = codec.restore(machine.events[task["event"]], task["payload"])
    head, actor = instance.head, Actor.from_key(task["actor"])
    call = Call(row.key, Ref(head.ref), head.id, Actor.from_key(head.owner), actor, context, event, row.attempts)
    node = machine.nodes.get(state) if state is not None else None
    index = upgrades.find_slot(node, "activity", task) if node else None
    return node.activities[index] if node and index is not None else None, call


def _done(activity: Activity, result: Any) -> Event | None:
    if iscoroutine(result):  # it would pass for a success, though nothing has run
        result.close()
        raise TypeError(f"The activity {functions.name_of(activity.fn)} gave a coroutine. Use async_to_sync.")
    if isinstance(result, Event):
        return result
    if activity.done is None:
        return None
    fields = list(activity.done.model_fields)
    if result is None or not fields:
        return activity.done()
    return codec.build(activity.done, result if isinstance(result, Mapping) else {fields[0]: result})


def _conclude(machine: Machine, row: LeasedRow, fence: str, outcome: Request | None) -> None:
    with suppress(Refused), locking.atomic():
        instance = locking.lock(machine, {"number": row.instance_id})
        state = outbox.state_of(row.number, fence)
        outbox.settle([row.number], fence)
        if outcome and state is not None:
            add_message(instance, outcome, instance.head.now, state)
        elif outcome:
            why = "An activity ended after its state was left, or after it was taken over."
            instance.record("stale", why, target=row.key, content=outcome.payload)
