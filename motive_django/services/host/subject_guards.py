"""Keeps the host's own saves and deletes from pulling a subject away from its instance."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

from django.apps import apps
from django.core.exceptions import FieldDoesNotExist
from django.db import router, transaction
from django.db.models import Model, ProtectedError
from django.db.models.signals import post_init

from motive_django.chart.definition.states import Chart, Subject
from motive_django.chart.errors import Refused
from motive_django.services.host import model_hooks
from motive_django.stores import sql, subjects

_by_model: dict[Any, set[str]] = {}  # the names of the charts of each concrete model
_by_column: dict[Any, set[str]] = {}  # and of each state field


def bind(chart: type[Chart[Any]]) -> None:
    subject, name = chart.subject, getattr(chart, "name", None)
    if not (isinstance(subject, Subject) and isinstance(name, str)):
        return
    try:
        meta = subjects.model_of(subject)._meta
        field = meta.get_field(subject.state_field) if subject.state_field else None
    except (AttributeError, FieldDoesNotExist, LookupError, ValueError):
        return  # the system checks say what is wrong
    _by_model.setdefault(meta.concrete_model, set()).add(name)
    model_hooks.protect(meta.model, _protect)
    if field and field.concrete:
        _by_column.setdefault(field, set()).add(name)
        _guard_saves(field)


@cache
def _guard_saves(field: Any) -> None:
    """No signal spans a save or tells of a refresh, so those methods are wrapped."""
    model, column, value_of = field.model, field.name, field.pre_save
    checked = f"motive:checked:{column}"  # during a save that must not write the column: [the object's value]

    def loaded(instance: Model, **kwargs: Any) -> None:
        subjects.remember(instance, column)

    for sender in apps.get_models():
        if issubclass(sender, model):
            post_init.connect(loaded, sender, weak=False)

    @model_hooks.around(model, "refresh_from_db")
    def refresh(row: Model, proceed: Any, /, *args: Any, **kwargs: Any) -> None:
        proceed(*args, **kwargs)
        fields = args[1] if len(args) > 1 else kwargs.get("fields")
        if fields is None or column in fields:
            subjects.remember(row, column)

    @model_hooks.around(model, "save_base")
    def save(row: Model, proceed: Any, /, *args: Any, **kwargs: Any) -> None:
        guarded = _overwrites(row, column, **kwargs)
        with _joined() if guarded else nullcontext():
            if not guarded or _catch_up(row, field):
                # The column may be written. If the row is locked, no instance can start until it has been.
                with model_hooks.noting(row, checked, None):
                    proceed(*args, **kwargs)
                return
        # This needs no lock, so post_save runs in no transaction of ours.
        with model_hooks.noting(row, checked, [getattr(row, column)]):
            proceed(*args, **kwargs)

    def pre_save(model_instance: Model, add: bool) -> Any:
        row, value = model_instance, value_of(model_instance, add)
        keep = None if add else getattr(row._state, checked, None)
        if keep and keep != [value]:  # a receiver of the pre_save signal has changed it since
            with _joined():
                keep = not _catch_up(row, field)
        subjects.remember(row, column)
        return subjects.AsStored(field.column) if keep else value

    field.pre_save = pre_save


def _overwrites(row: Model, column: str, using: str | None = None, update_fields: Any = None, **how: Any) -> bool:
    if row.pk is None or how.get("raw") or how.get("force_insert"):
        return False
    named = update_fields is None or column in update_fields
    return named and (using or router.db_for_write(type(row), instance=row)) == sql.alias()


def _catch_up(row: Model, field: Any) -> bool:
    """Lock a row, and if it is bound give the object the stored state. True if a save is to change the column."""
    column = field.name
    stored = subjects.lock(field.model, [getattr(row, field.model._meta.pk.attname)], column)
    if not stored or subjects.holds(row, column, stored[0]):
        return False
    # A statement of its own, so that it sees an instance that was started during the wait for the lock.
    chart = subjects.chart_of(row, _by_column[field])
    if chart is None:
        return True
    if subjects.is_changed(row, column):
        problem = f'{field} follows the chart "{chart}". Fire an event to change it.'
        raise Refused("field-reserved", problem, {column: problem})
    subjects.take_on(row, column, stored[0])
    return False


def _protect(rows: Sequence[Model], using: str) -> None:
    if using != sql.alias():
        return
    charts = _by_model[rows[0]._meta.concrete_model]
    with _joined():
        keys = subjects.lock(type(rows[0]), [row.pk for row in rows], "pk")
        busy = list(subjects.unfinished(charts, [str(key) for key in keys]))
    if busy:
        problem = f'Cannot delete a {rows[0]._meta.label} whose instance of "{busy[0].chart}" is unfinished.'
        raise ProtectedError(problem, set(busy))


@contextmanager
def _joined() -> Iterator[None]:
    """The caller's transaction, or else a new one. A savepoint for each row would slow a long transaction down."""
    db = sql.connection()
    with nullcontext() if db.in_atomic_block else transaction.atomic(using=db.alias):
        sql.take_write_lock(db)
        yield
