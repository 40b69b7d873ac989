"""Adopting a subject's rows: starting instances for rows that existed before their chart."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.db.models import QuerySet

from motive_django.chart import registry
from motive_django.chart.compiler import Configuration, Machine, columns
from motive_django.chart.definition import SYSTEM, Chart, Role
from motive_django.chart.errors import ChartError, Refused
from motive_django.chart.fold.run import Run
from motive_django.services.step import access, locking, requests
from motive_django.services.step.commit import commit, prepare
from motive_django.services.step.locking import new_instance
from motive_django.services.step.requests import Fields, Request
from motive_django.stores import instances, sql
from motive_django.stores.host import subjects
from motive_django.stores.sql import bulk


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

    def adopt_row(id: str) -> None:
        key = access.key_of(machine, id, SYSTEM)
        row = subjects.read(subject, id, lock="wait")
        if row is None:
            return  # deleted meanwhile
        if instances.id_of(key):
            report.existing += 1
        elif config := config_by_value.get(str(getattr(row, column))):
            person = owner(row) if owner else None
            role, fields = tenant(row) if callable(tenant) else tenant, context(row) if context else None
            _start_in(machine, config, key, person or SYSTEM, role, fields, dry_run)
            report.adopted += 1
        else:
            report.unknown[getattr(row, column)] += 1

    for page in bulk.pages(rows.using(sql.alias()).distinct(), (), batch_size):
        ids = [str(row["pk"]) for row in page]
        existing = set(subjects.instances([machine.name], ids).values_list("id", flat=True))
        report.existing += len(existing)
        for id in (id for id in ids if id not in existing):
            try:
                # A transaction for each row: holding many locks at once could deadlock with the live site.
                with locking.atomic():
                    adopt_row(id)
            except Refused as refusal:
                report.refused[id] = refusal
        if progress:
            progress(len(page))
    return report


def _start_in(
    machine: Machine,
    config: Configuration,
    key: access.Key,
    owner: Any,
    tenant: Role | None,
    fields: Fields,
    dry_run: bool,
) -> None:
    instance, initial = new_instance(machine, key, access.as_actor(owner), SYSTEM, tenant)
    run = Run(machine, initial.origin._replace(state=config.state), SYSTEM, instance.head.now, instance)
    run.assign(requests.fields_of(fields))
    run.conclude()
    run.entered = dict.fromkeys(config.with_rows)
    if dry_run:
        prepare(instance, run, None, None, {})
    else:
        commit(instance, run, Request("adopt", SYSTEM))
