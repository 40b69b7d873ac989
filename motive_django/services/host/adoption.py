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
from motive_django.chart.compiler import Configuration, Machine, columns
from motive_django.chart.definition import SYSTEM, Chart, Ref, Role, Subject
from motive_django.chart.errors import ChartError, Refused
from motive_django.chart.fold.run import Run
from motive_django.services.step import access, locking, requests
from motive_django.services.step.commit import save
from motive_django.services.step.preparing import Write, prepare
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
    model = subjects.model_of(subject)
    rows = sql.rows(model) if rows is None else rows
    if not (isinstance(rows, QuerySet) and rows.model._meta.concrete_model is model._meta.concrete_model):
        raise TypeError(f"`rows` must be a QuerySet of {subject.model}.")
    if batch_size < 1:
        raise ValueError("`batch_size` must be at least 1.")
    if machine.tenanted != (tenant is not None):
        raise ValueError("Give `tenant` (in the command, --tenant) if the chart is tenanted, and only then.")
    config_by_value = columns.meanings(machine)
    config_by_value |= {str(value): columns.entering(machine, named) for value, named in (states or {}).items()}
    adopter = _Adopter(machine, subject, subject.state_field, config_by_value, owner, tenant, context, dry_run)
    for page in bulk.pages(rows.using(sql.alias()).distinct(), (), batch_size):
        adopter.adopt_page([str(row["pk"]) for row in page])
        if progress:
            progress(len(page))
    return adopter.report


@dataclass
class _Adopter:
    machine: Machine
    subject: Subject
    column: str
    config_by_value: Mapping[str, Configuration]
    owner: Callable[[Any], Any] | None
    tenant: Role | Callable[[Any], Role] | None
    context: Callable[[Any], Fields] | None
    dry_run: bool
    report: Adoption = field(default_factory=Adoption)

    def adopt_page(self, page: list[str]) -> None:
        ids = self._without_instance(page)
        self.report.existing += len(page) - len(ids)
        done = set[str]()
        # Waiting for one row while holding others could deadlock with the live site. So rows that are locked are
        # skipped, and then tried alone, as are those of a transaction in which one was refused.
        for first in range(0, len(ids), TOGETHER):
            with suppress(Refused):
                done.update(self._adopt(partial(subjects.lock_free, self.subject, ids[first : first + TOGETHER])))
        for id in (id for id in ids if id not in done):
            try:
                self._adopt(partial(self._wait_for, id))
            except Refused as refusal:
                self.report.refused[id] = refusal

    def _without_instance(self, ids: Collection[str]) -> list[str]:
        existing = set(subjects.instances([self.machine.name], ids).values_list("id", flat=True))
        return [id for id in ids if id not in existing]

    def _wait_for(self, id: str) -> dict[str, Any]:
        row = subjects.read(self.subject, id, lock="wait")
        return {} if row is None else {id: row}

    def _adopt(self, lock: Callable[[], Mapping[str, Any]]) -> Collection[str]:
        """Adopt the rows that this locks, in one transaction, and give their ids."""
        writes, unknown = [], []
        with locking.atomic():
            locked, now = lock(), sql.now()
            for id in self._without_instance(locked):
                value = getattr(locked[id], self.column)
                if config := self.config_by_value.get(str(value)):
                    writes.append(self._start(id, locked[id], config, now))
                else:
                    unknown.append(value)
            if writes and not self.dry_run:
                save(writes)
        self.report.adopted += len(writes)
        self.report.existing += len(locked) - len(writes) - len(unknown)
        self.report.unknown.update(unknown)
        return locked

    def _start(self, id: str, row: Any, config: Configuration, now: datetime) -> Write:
        machine = self.machine
        owner = access.as_actor((self.owner and self.owner(row)) or SYSTEM)
        tenant = access.require_tenant(machine, self.tenant(row) if callable(self.tenant) else self.tenant)
        key, ref = access.key_of(machine, id, SYSTEM), Ref(token_hex(16))
        instance, initial = blank_instance(machine, key, ref, owner, SYSTEM, now, row, tenant.key if tenant else None)
        run = Run(machine, initial.origin._replace(state=config.state), SYSTEM, now, instance)
        run.assign(requests.fields_of(self.context(row) if self.context else None))
        run.conclude()
        run.entered = dict.fromkeys(config.with_rows)
        return prepare(instance, run, Request("adopt", SYSTEM), None, {})
