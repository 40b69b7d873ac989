"""Storing a snapshot exactly as it is given, without a step, for the test helpers."""

from contextlib import suppress
from secrets import token_hex

from motive_django.chart.compiler import Machine
from motive_django.chart.definition import SYSTEM, Actor
from motive_django.chart.errors import ChartError
from motive_django.services.step import access, locking
from motive_django.services.step.commit import columns_of, subject_columns, update_subject
from motive_django.services.step.locking import new_instance
from motive_django.stores import snapshot_store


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
        if config:
            update_subject(instance, config)
    return instance.head.ref
