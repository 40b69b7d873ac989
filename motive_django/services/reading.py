"""The services that read instances: snapshots, history, commands, status and lists."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from motive_django.chart import registry
from motive_django.chart.definition import Actor, C, Chart, Ref, Snapshot
from motive_django.chart.errors import Refused
from motive_django.chart.fold.rehearsal import Option
from motive_django.models import Instance
from motive_django.services.step import access, locking, quarantine
from motive_django.services.step.locking import LoadedInstance, commands_of
from motive_django.stores import DiaryRow, assignments, diary, snapshot_store
from motive_django.stores.children import page as children_page
from motive_django.stores.instances import in_states, of_chart, owned
from motive_django.stores.queries import counts
from motive_django.stores.queries.counts import Status as Status

PAGE = 1000  # heads in one query, since a statement takes only so many parameters


@dataclass(frozen=True, slots=True)
class Entry:
    """A diary row. `context` is the step's copy, as plain data, under `snapshot_history`."""

    position: int
    event: str
    payload: dict[str, Any]
    trusted: bool
    actor: Actor
    request_id: str | None
    from_state: tuple[str, ...]
    to_state: tuple[str, ...]
    receipt: Any
    context: dict[str, Any] | None
    at: datetime

    @classmethod
    def of(cls, row: DiaryRow) -> "Entry":
        return cls(
            row.position,
            row.event,
            json.loads(row.payload),
            row.trusted,
            Actor.from_key(row.actor),
            row.request_id,
            tuple(row.from_state.split(",")) if row.from_state else (),
            tuple(row.to_state.split(",")),
            row.receipt and json.loads(row.receipt),
            json.loads(snapshot_store().unseal(row.context)) if row.context else None,
            row.at,
        )


@dataclass(frozen=True, slots=True)
class Child:
    """What those who see a parent may know of its child."""

    number: int  # for paging
    key: str
    chart: str
    ref: Ref
    state: tuple[str, ...]
    done: bool


class Diary(list[Entry]):
    """Entries, oldest first. Retention has deleted every step before `retained_from`."""

    retained_from: int


def load(chart: type[Chart[C]], id: access.Id, *, actor: Any) -> Snapshot[C]:
    instance = _read(chart, id, actor)
    try:
        return instance.snapshot
    except Refused as refusal:
        if refusal.code == "draft-unreadable" and not instance.head.quarantined:
            quarantine.review(instance.machine, {"number": instance.head.number})
        raise


def history(chart: type[Chart[Any]], id: access.Id, *, actor: Any, after: int = 0, limit: int | None = None) -> Diary:
    """The diary, or `limit` entries of it that follow the position `after`."""
    if limit is not None and limit < 0:
        raise ValueError("`limit` cannot be negative.")
    head = _read(chart, id, actor).head
    rows = diary.page(head.number, after, limit)
    oldest = rows if rows and not after else diary.page(head.number, 0, 1)
    entries = Diary(map(Entry.of, rows))
    entries.retained_from = oldest[0].position if oldest else head.position + 1
    return entries


def children(
    chart: type[Chart[Any]], id: access.Id, *, actor: Any, after: int = 0, limit: int | None = None
) -> list[Child]:
    """The instance's children, oldest first, or `limit` of them that follow the `number` given as `after`."""
    if limit is not None and limit < 0:
        raise ValueError("`limit` cannot be negative.")
    rows = children_page(_read(chart, id, actor).head.number, after, limit)
    return [
        Child(n, key, name, Ref(ref), tuple(state.split(",")), bool(done)) for n, key, name, ref, state, done in rows
    ]


def commands(chart: type[Chart[Any]], id: access.Id, *, actor: Any) -> list[Option]:
    """The commands of the present state: whether this actor could fire each now, and if not, why."""
    return commands_of(chart, load(chart, id, actor=actor), actor)


def status(chart: type[Chart[Any]], id: access.Id, *, actor: Any) -> Status:
    instance = _read(chart, id, actor)
    head = instance.head
    try:
        unreadable = quarantine.diagnose(instance)[0]
    except Refused:  # a newer version of the chart wrote it, so this process cannot judge
        unreadable = head.quarantined
    if unreadable != head.quarantined:
        quarantine.review(instance.machine, {"number": head.number})
    if (found := counts.status_of(head)) is None:
        raise Refused("not-found")
    return found


def instances(chart: type[Chart[Any]], *, actor: Any, state: str | None = None) -> QuerySet[Instance]:
    """The instances that this actor may see, newest first; with `state`, those in which it is active."""
    machine, actor = registry.use(chart), access.as_actor(actor)
    if access.can_see_all(machine, actor):
        found = of_chart(machine.name)
    elif machine.shared:
        found = assignments.shown_to(actor, machine.name)
    else:
        found = owned(actor.key).filter(chart=machine.name)
    found = found.defer("context").order_by("-number")
    if state is None:
        return found
    node = machine.requested_state(state)
    within = list(machine.among(node.bit | node.inside))
    parallel = any(related.kind == "parallel" for related in (*node.ancestors, *within))
    return in_states(found, [leaf.name for leaf in within if not leaf.children], parallel=parallel)


def inbox(actor: Any, chart: type[Chart[Any]] | None = None) -> QuerySet[Instance]:
    """The instances that wait for this actor, or for one of its groups, oldest first."""
    found = assignments.waiting_for(access.as_actor(actor), registry.use(chart).name if chart else None)
    return found.defer("context").order_by("number")


def assignees(chart: type[Chart[Any]], id: access.Id, *, actor: Any) -> list[Actor]:
    """The actors for whom the instance waits now. Each group is replaced by its members."""
    return assignments.waited_for(_read(chart, id, actor).head.number)


def snapshots(chart: type[Chart[C]], rows: Collection[Instance]) -> list[Snapshot[C] | Refused]:
    """The snapshot of each row of `instances` or `inbox`, or else the refusal that `load` would raise."""
    machine = registry.use(chart)
    numbers = [row.number for row in rows]
    pages = (numbers[start : start + PAGE] for start in range(0, len(numbers), PAGE))
    stored = {head.number: head for page in pages for head in snapshot_store().read_many(page)}
    found: list[Snapshot[C] | Refused] = []
    for row in rows:
        try:
            if row.number not in stored or row.chart != machine.name:
                raise Refused("not-found")
            found.append(LoadedInstance(machine, stored[row.number]).snapshot)
        except Refused as refusal:
            found.append(refusal)
    return found


def _read(chart: type[Chart[Any]], id: access.Id, actor: Any) -> LoadedInstance:
    machine, actor = registry.use(chart), access.as_actor(actor)
    return locking.read(machine, access.key_of(machine, id, actor), actor)
