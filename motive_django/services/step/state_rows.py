"""State rows: the timers, activities and assignments that entering a state adds, and leaving it cancels."""

import json
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from django.apps import apps
from django.db.models import Model

from motive_django.chart import codec
from motive_django.chart.compiler import Configuration, Node
from motive_django.chart.definition import GROUP, SYSTEM, Actor
from motive_django.chart.definition.handlers import Activity
from motive_django.chart.fold import upgrades
from motive_django.chart.fold.run import Run
from motive_django.services.step.locking import LoadedInstance
from motive_django.stores import live_rows, messages, snapshot_store
from motive_django.stores.sql import ASSIGNMENT, MESSAGE, OUTBOX


class StateRows(NamedTuple):
    timers: list[messages.MessageRow]
    activities: list[tuple[str, Activity, str]]  # each with its state and its payload
    assignments: list[tuple[str, str]]  # the state and the assignee


NOTHING = StateRows([], [], [])
EARLIEST, LATEST = datetime(1, 1, 3, tzinfo=UTC), datetime(9999, 12, 29, tzinfo=UTC)


def plan(run: Run, now: datetime) -> StateRows:
    """Return the rows to add for the states that the step entered and did not leave again."""
    planned = StateRows([], [], [])
    for node, event in run.entered.items():
        run.event = event
        for index, timer in enumerate(node.timers):
            delay = run.call(timer.delay, run.step(node)) if callable(timer.delay) else timer.delay
            due = run.call(lambda delay: _due_time(delay, now), delay)
            payload = json.dumps(upgrades.slot(node, "timer", index))
            name, version = f"after:{node.name}", run.machine.version
            planned.timers.append(
                messages.MessageRow("timer", version, name, payload, node.name, SYSTEM.key, None, None, now, due)
            )
        for index, activity in enumerate(node.activities):
            planned.activities.append((node.name, activity, _activity_payload(run, node, index)))
        if node.assignees:
            keys = run.call(_assignee_keys, run.call(node.assignees, run.step(node)))
            planned.assignments.extend((node.name, key) for key in keys)
    return planned


def cancel(instances: Collection[int], nodes: Collection[Node]) -> None:
    live_rows.cancel(MESSAGE, instances, [node.name for node in nodes if node.timers or node.activities])
    live_rows.cancel(OUTBOX, instances, [node.name for node in nodes if node.activities])
    live_rows.cancel(ASSIGNMENT, instances, [node.name for node in nodes if node.assignees])


def cancel_all(instance: int, states: list[str] | None = None) -> None:
    """Cancel by name, for states that the present chart may not have. By default, all of them."""
    states = live_rows.states(instance) if states is None else states
    for table in live_rows.LIVE:
        live_rows.cancel(table, [instance], states)
    messages.reschedule(instance)


def successors(instance: LoadedInstance, config: Configuration) -> dict[str, str | None]:
    """Map each state that has rows, but is not active after an upgrade, to the state that takes them over, if any."""
    head = instance.head
    context = snapshot_store().unseal(head.context)
    return upgrades.successors(config, head.version, head.state.split(","), context, live_rows.labels(head.number))


def follow_upgrade(instance: LoadedInstance, config: Configuration) -> None:
    """Move or cancel the state rows of an older version, so that they fit the state after the upgrade."""
    number, gone = instance.head.number, []
    for old, new in successors(instance, config).items():
        if new is None:
            gone.append(old)
        else:
            live_rows.rename(number, old, new)
    if gone:
        cancel_all(number, gone)
        instance.record("stale", f"Cancelled the timers, activities and assignments of {', '.join(gone)}.")
    if config.machine.activity_options:
        live_rows.raise_version(number, config.machine.version)


def in_utc(moment: object) -> datetime:
    """Limit a due time to what can be read back in any zone. PostgreSQL stores years that Python cannot load."""
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise ValueError("This must be a datetime with a time zone.")
    return min(max(moment, EARLIEST), LATEST).astimezone(UTC)


def _due_time(delay: object, now: datetime) -> datetime:
    if isinstance(delay, timedelta):
        return now + min(max(delay, EARLIEST - now), LATEST - now)
    if isinstance(delay, datetime) and delay.tzinfo:
        return in_utc(delay)
    raise TypeError(f"after(...) must give a timedelta or an aware datetime, not {delay!r}.")


def _activity_payload(run: Run, node: Node, index: int) -> str:
    """Store the activity's input, because a receiver that checks idempotency keys needs it equal at each attempt."""
    task = {
        **upgrades.slot(node, "activity", index),
        "version": run.machine.version,
        "state": ",".join(run.config.state),
        "context": snapshot_store().seal(codec.encode(run.context)[0]),
        "actor": run.actor.key,
        "event": run.event and run.event.stored_name,
        "payload": run.event and codec.encode(run.event)[0],
    }
    return json.dumps(task)


def _assignee_keys(given: Any) -> list[str]:
    assignees = [given] if isinstance(given, Model | Actor | str) else given or ()
    return list(dict.fromkeys(key for one in assignees if one is not None and (key := _assignee_key(one))))


def _assignee_key(assignee: Any) -> str:
    if apps.is_installed("django.contrib.auth") and isinstance(assignee, group := apps.get_model("auth.Group")):
        # A subclass of Group may have a primary key of its own, so read the key of its parent row.
        return f"{GROUP}{getattr(assignee, group._meta.pk.attname)}"
    return Actor.of(assignee).key
