"""Storing a snapshot exactly as it is given, without a step, for the test helpers."""

from contextlib import suppress
from secrets import token_hex

from motive_django.chart.compiler import Machine
from motive_django.chart.definition import SYSTEM, Actor
from motive_django.chart.errors import ChartError, Refused
from motive_django.services.step import access, locking
from motive_django.services.step.commit import columns_of, subject_columns, update_subject
from motive_django.services.step.locking import LoadedInstance, new_instance
from motive_django.stores import assignments, snapshot_store, sql
from motive_django.stores.queries import live_rows


def overwrite(
    machine: Machine, key: access.Key, owner: Actor, state: tuple[str, ...], context: str, version: int
) -> str:
    store = snapshot_store()
    values = {"state": ",".join(state), "context": store.seal(context), "version": version, "token": token_hex(12)}
    flags, config = dict[str, object](), None
    with suppress(ChartError):
        config = machine.config(state, ())
        flags = {"done": config.done, "committed": config.committed, **subject_columns(machine, config)}
    with locking.atomic():
        if store.read(key):
            instance = locking.lock(machine, key)
            store.update(instance.head, values | flags)
        else:
            instance, _ = new_instance(machine, key, owner, SYSTEM)
            store.create(columns_of(instance.head) | values | flags | {"position": 1, "updated_at": instance.head.now})
        if config and version == machine.version:
            _assign(locking.lock(machine, key))
        if config:
            update_subject(instance, config)
    return instance.head.ref


def _assign(instance: LoadedInstance) -> None:
    """Store the assignees of the seeded states, so that `assigned` and the inbox work from there."""
    number = instance.head.number
    live_rows.cancel(sql.ASSIGNMENT, [number], live_rows.states(number))
    with suppress(Refused):  # the snapshot may be unreadable on purpose
        run = instance.run(SYSTEM)
        assignments.add([(number, node.name, key) for node in run.config.with_rows for key in run.assignees_of(node)])
