"""Adopting a subject's rows: starting instances for rows that existed before their chart."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from secrets import token_hex
from typing import Any

from django.db.models import QuerySet

from motive_django.chart import registry
from motive_django.chart.compiler import Configuration, columns
from motive_django.chart.definition import SYSTEM, Chart, Ref, Role
from motive_django.chart.errors import ChartError, Refused
from motive_django.chart.fold.run import Run
from motive_django.services.step import access, locking, requests
from motive_django.services.step.commit import Write, save
from motive_django.services.step.preparing import prepare
from motive_django.services.step.requests import Fields, Request
from motive_django.services.step.starting import blank_instance
from motive_django.stores import sql
from motive_django.stores.host import subjects
from motive_django.stores.sql import bulk

TOGETHER = 50  # rows in one transaction, which keeps them locked


@dataclass
class Adoption:
    """What `adopt` did or, in a dry run, would do."""

    adopted: int = 0
    existing: int = 0  # rows that had an instance already
    unknown: Counter[Any] = field(default_factory=Counter)  # row counts of values that match no single state
    refused: dict[str, Refused] = field(default_factory=dict)  # by id


def adopt(
    chart: type[Chart[Any]],
    rows: QuerySet[Any] | None = None,
    *,
    actor: Any = SYSTEM,
    owner: Callable[[Any], Any] | None = None,
    tenant: Role | Callable[[Any], Role] | None = None,
    context: Callable[[Any], Fields] | None = None,
    states: Mapping[Any, columns.States] | None = None,
    dry_run: bool = False,
    batch_size: int = 500,
    progress: Callable[[int], object] | None = None,
) -> Adoption:
    """Start an instance for each row that has none, in the state that its column names. No action runs."""
    machine, subject = registry.use(chart), chart.subject
    if access.as_actor(actor) is not SYSTEM:
        raise Refused("forbidden", "Only SYSTEM can adopt rows.")
    if not (subject and subject.state_field):
        raise ChartError(f"{machine.root.path}: only a chart whose subject has a state_field can adopt rows.")
    model, column = subjects.model_of(subject), subject.state_field
    rows = sql.rows(model) if rows is None else rows
    if not (isinstance(rows, QuerySet) and rows.model._meta.concrete_model is model._meta.concrete_model):
        raise TypeError(f"`rows` must be a QuerySet of {subject.model}.")
    if batch_size < 1:
        raise ValueError("`batch_size` must be at least 1.")
    if machine.tenanted != (tenant is not None):
        raise ValueError("Give `tenant` (in the command, --tenant) if the chart is tenanted, and only then.")
    config_by_value = columns.meanings(machine)
    config_by_value |= {str(value): columns.entering(machine, named) for value, named in (states or {}).items()}
    report = Adoption()

    def start(id: str, row: Any, config: Configuration, now: datetime) -> Write:
        person = access.as_actor((owner(row) if owner else None) or SYSTEM)
        role = access.require_tenant(machine, tenant(row) if callable(tenant) else tenant)
        key, ref, role_key = access.key_of(machine, id, SYSTEM), Ref(token_hex(16)), role.key if role else None
        instance, initial = blank_instance(machine, key, ref, person, SYSTEM, now, row, role_key)
        run = Run(machine, initial.origin._replace(state=config.state), SYSTEM, now, instance)
        run.assign(requests.fields_of(context(row) if context else None))
        run.conclude()
        run.entered = dict.fromkeys(config.with_rows)
        return prepare(instance, run, Request("adopt", SYSTEM), None, {})

    def without_instance(ids: Collection[str]) -> list[str]:
        existing = set(subjects.instances([machine.name], ids).values_list("id", flat=True))
        return [id for id in ids if id not in existing]

    def adopt_together(lock: Callable[[], Mapping[str, Any]]) -> Collection[str]:
        """Adopt the rows that this locks, in one transaction, and give their ids."""
        with locking.atomic():
            locked, now = lock(), sql.now()
            values = {id: getattr(locked[id], column) for id in without_instance(locked)}
            configs = {id: config for id, value in values.items() if (config := config_by_value.get(str(value)))}
            writes = [start(id, locked[id], config, now) for id, config in configs.items()]
            if writes and not dry_run:
                save(writes)
        report.adopted += len(writes)
        report.existing += len(locked) - len(values)
        report.unknown.update(value for id, value in values.items() if id not in configs)
        return locked

    def wait_for(id: str) -> dict[str, Any]:
        row = subjects.read(subject, id, lock="wait")
        return {} if row is None else {id: row}

    for page in bulk.pages(rows.using(sql.alias()).distinct(), (), batch_size):
        ids = without_instance([str(row["pk"]) for row in page])
        report.existing += len(page) - len(ids)
        done = set[str]()
        # Waiting for one row while holding others could deadlock with the live site. So rows that are locked are
        # skipped, and then tried alone, as are those of a transaction in which one was refused.
        for first in range(0, len(ids), TOGETHER):
            with suppress(Refused):
                done.update(adopt_together(partial(subjects.lock_free, subject, ids[first : first + TOGETHER])))
        for id in (id for id in ids if id not in done):
            try:
                adopt_together(partial(wait_for, id))
            except Refused as refusal:
                report.refused[id] = refusal
        if progress:
            progress(len(page))
    return report
