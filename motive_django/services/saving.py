"""Saving a draft as a person works on it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from motive_django.chart import columns, editing, registry
from motive_django.chart.actors import SYSTEM, Actor, Ref
from motive_django.chart.errors import CODES, Refused
from motive_django.chart.machine import Machine
from motive_django.chart.moves import move
from motive_django.chart.pure import unborn
from motive_django.chart.run import Run
from motive_django.chart.snapshot import Snapshot
from motive_django.chart.states import Chart
from motive_django.chart.values import Context
from motive_django.services import access, arming, keeping, requests, visits
from motive_django.services.commit import commit
from motive_django.services.requests import Fields, Request
from motive_django.services.starting import conceive
from motive_django.services.turns import locked
from motive_django.services.visits import Visit
from motive_django.stores import Head, heads, snapshot_store

C = TypeVar("C", bound=Context)
Edits = Mapping[str, Any]


def autosave(
    chart: type[Chart[C]],
    id: access.Id,
    *,
    actor: Any,
    context: Fields = None,
    state: str | Sequence[str] | None = None,
    token: str | None = None,
    base: Fields = None,
) -> Snapshot[C]:
    """Replace editable fields, and follow the client to `state`. Creates the draft if there is none."""
    machine, actor = registry.use(chart), access.who(actor)
    key = access.key_of(machine, id, actor)
    fields, seen = requests.fields_of(context), None if base is None else requests.fields_of(base)
    editing.check_names(machine, fields, seen or {})
    target = _mask(machine, state)

    def save() -> Snapshot[C]:
        with locked(machine, key, actor) as visit:
            access.require_owner(visit.head, actor)
            if visit.head.quarantined == "snapshot" or not _is_readable(visit):
                return _start_over(visit, actor, fields, target, token)
            return _save(visit, actor, fields, target, token, seen)

    try:
        return save()
    except Refused as refusal:
        may_create = not isinstance(id, Ref) and (actor is SYSTEM or not machine.shared)
        if refusal.code != "not-found" or token is not None or seen is not None or not may_create:
            raise
    try:
        return _create(machine, key, actor, fields, target)
    except Refused as refusal:
        if refusal.code != "conflict" or not heads.id_of(key):
            raise
    return save()  # someone else created it meanwhile


def _save(
    visit: Visit, actor: Actor, fields: Edits, target: int, token: str | None, base: Edits | None
) -> Snapshot[Any]:
    machine, snapshot = visit.machine, visit.snapshot
    run, conflicts = visit.run(actor), list[str]()
    if base is not None:
        fields, conflicts = editing.merged(machine, snapshot.context, fields, base)
    changed = editing.changes(machine, snapshot.context, fields)
    moves = bool(target & ~run.config.active)
    if not changed and not moves:
        return snapshot
    visit.require_writable()
    if run.config.sealed and not (moves and _is_initial(machine, target)):
        raise Refused("draft-committed")
    if token is None and base is None:
        raise Refused("conflict", snapshot=snapshot)
    visit.require_token(token)
    if conflicts:
        raise Refused("conflict", errors=dict.fromkeys(conflicts, CODES["conflict"][1]), snapshot=snapshot)
    if moves:
        run, command = move(lambda: visit.run(actor), changed, target)
        return commit(visit, run, requests.of_event(machine, command, actor))
    run.edit(changed)
    run.conclude()
    return commit(visit, run, None)


def _create(machine: Machine, key: access.Key, actor: Actor, fields: Edits, target: int) -> Snapshot[Any]:
    with visits.atomic():
        visit, run = conceive(machine, key, actor, actor)
        columns.require_unstarted(machine, visit.subject())
        changed = editing.changes(machine, run.context, fields)
        later = {name: changed.pop(name) for name in changed.keys() - run.config.editable if target}
        run.edit(changed)
        run.take(machine.opening)
        snapshot = commit(visit, run, Request("start", actor))
        if not target:
            return snapshot
        with locked(machine, key, actor) as visit:
            return _save(visit, actor, later, target, visit.head.token, None)


def _start_over(visit: Visit, actor: Actor, fields: Edits, target: int, token: str | None) -> Snapshot[Any]:
    """Reset an unreadable draft to the defaults. What it held goes into a failure record."""
    head, machine = visit.head, visit.machine
    if not _is_initial(machine, target) or keeping.is_a_record(visit):
        raise Refused("draft-unreadable")
    if head.parked:
        raise Refused("parked")
    if token is not None and token != head.token:
        raise Refused("conflict")
    visit.record("reset", "An unreadable draft was reset.", content=remains(head), actor=actor.key)
    origin = unborn(machine, id=head.id, ref=Ref(head.ref), owner=Actor.from_key(head.owner))
    run = Run(machine, origin, actor, head.now, visit)
    run.edit(editing.changes(machine, run.context, fields))
    run.take(machine.opening)
    run.reset = True
    arming.cancel_all(head.number)
    return commit(visit, run, Request("reset", actor), quarantined=None)


def remains(head: Head) -> str:
    """A head's content, for a failure record. What cannot be unsealed is kept as it is."""
    try:
        context = snapshot_store().unseal(head.context)
    except ValueError:
        context = head.context
    return json.dumps({"version": head.version, "state": head.state, "memory": head.memory, "context": context})


def _is_readable(visit: Visit) -> bool:
    try:
        return bool(visit.snapshot)
    except Refused as refusal:
        if refusal.code != "draft-unreadable":
            raise
        return False


def _is_initial(machine: Machine, target: int) -> bool:
    return bool(target) and not target & ~machine.config(machine.opening.state, ()).active


def _mask(machine: Machine, state: str | Sequence[str] | None) -> int:
    names = [] if state is None else list(state) if isinstance(state, list | tuple) else [state]
    if not all(isinstance(name, str) for name in names):
        raise Refused("malformed", errors={"state": "This must be a state's name, or a list of them."})
    return sum({machine.requested(str(name)).bit for name in names})
