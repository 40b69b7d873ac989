"""Writing a snapshot as it is given, for tests."""

from contextlib import suppress
from secrets import token_hex

from motive_django.chart.actors import SYSTEM, Actor
from motive_django.chart.errors import ChartError
from motive_django.chart.machine import Machine
from motive_django.services import access, visits
from motive_django.services.commit import columns_of, subject_columns, update_subject
from motive_django.services.starting import conceive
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
    with visits.atomic():
        if store.read(key):
            visit = visits.lock(machine, key)
            store.update(visit.head, values | flags)
        else:
            visit, _ = conceive(machine, key, owner, SYSTEM)
            store.create(columns_of(visit.head) | values | flags | {"position": 1, "updated_at": visit.head.now})
        if config:
            update_subject(visit, config)
    return visit.head.ref
