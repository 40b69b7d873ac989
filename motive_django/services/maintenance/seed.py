"""Storing a snapshot exactly as it is given, without a step, for the test helpers."""

from contextlib import suppress
from secrets import token_hex

from motive_django.chart.compiler import Machine
from motive_django.chart.definition import SYSTEM, Actor, Role
from motive_django.chart.errors import ChartError, Refused
from motive_django.services.step import access, locking, state_rows
from motive_django.services.step.commit import refresh, update_subject
from motive_django.services.step.head_columns import columns_of, subject_value
from motive_django.services.step.loaded import LoadedInstance
from motive_django.services.step.starting import new_instance
from motive_django.stores import snapshot_store


def overwrite(
    machine: Machine,
    key: access.Key,
    owner: Actor,
    state: tuple[str, ...],
    context: str,
    version: int,
    tenant: Role | None,
) -> str:
    store = snapshot_store()
    values = {"state": ",".join(state), "context": store.seal(context), "version": version, "token": token_hex(12)}
    flags, config = dict[str, object](), None
    with suppress(ChartError):
        config = machine.config(state, ())
        flags = {"done": config.done, "committed": config.committed, "subject_value": subject_value(config)}
    with locking.atomic():
        if store.read(key):
            instance = locking.lock(machine, key)
            store.update(instance.head, values | flags)
        else:
            instance, _ = new_instance(machine, key, owner, SYSTEM, tenant)
            first = {"position": 1, "updated_at": instance.head.now, "uncounted_since": instance.head.now}
            store.create(columns_of(instance.head) | values | flags | first)
        if config and version == machine.version:
            _assign(locking.lock(machine, key))
        if config:
            update_subject(instance, config)
    return instance.head.ref


def _assign(instance: LoadedInstance) -> None:
    """Store its people and its projection, so that `assigned` and the lists work from there."""
    with suppress(Refused):  # the snapshot may be unreadable on purpose
        state_rows.assign_again(instance.head.number, instance.run(SYSTEM))
        refresh(instance, ask=True)
