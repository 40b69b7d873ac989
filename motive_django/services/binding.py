"""Keeps the host's own saves and deletes from pulling a subject away from its instance.

Django has no public hook between a save's signals and its UPDATE, nor one that can refuse a delete before
its transaction begins, so a few of its methods are wrapped here, and only once a chart has a subject.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

from django.apps import apps
from django.core.exceptions import FieldDoesNotExist
from django.db import router, transaction
from django.db.models import Model, ProtectedError
from django.db.models.deletion import Collector
from django.db.models.signals import pre_delete

from motive_django.chart.errors import Refused
from motive_django.chart.states import Chart, Subject
from motive_django.services import visits
from motive_django.stores import sql, subjects

ROWS = 500  # in one query, when many are deleted at once

_by_model: dict[Any, dict[str, Subject]] = {}  # for each concrete model, its subjects by chart
_by_column: dict[tuple[type[Model], str], dict[str, Subject]] = {}


def bind(chart: type[Chart[Any]]) -> None:
    subject, name = chart.subject, getattr(chart, "name", None)
    if not (isinstance(subject, Subject) and isinstance(name, str)):
        return
    try:
        meta = subjects.model_of(subject)._meta
        holder = meta.get_field(subject.state_field).model if subject.state_field else None
    except (AttributeError, FieldDoesNotExist, LookupError, ValueError):
        return  # the system checks say what is wrong
    _by_model.setdefault(meta.concrete_model, {})[name] = subject
    _guard_deletes(meta.concrete_model)
    if holder and subject.state_field:
        _by_column.setdefault((holder, subject.state_field), {})[name] = subject
        _guard_saves(holder, subject.state_field)


@cache
def _guard_saves(model: type[Model], column: str) -> None:
    def overwrites(row: Model, using: str, force_insert: Any, update_fields: Any) -> bool:
        named = update_fields is None or column in update_fields
        return named and not force_insert and row.pk is not None and using == sql.alias()

    @_around(model, "__init__")
    def create(row: Model, proceed: Any, /, *args: Any, **kwargs: Any) -> None:
        proceed(*args, **kwargs)
        subjects.remember(row, column)

    @_around(model, "refresh_from_db")
    def refresh(row: Model, proceed: Any, /, *args: Any, **kwargs: Any) -> None:
        proceed(*args, **kwargs)
        fields = args[1] if len(args) > 1 else kwargs.get("fields")
        if fields is None or column in fields:
            subjects.remember(row, column)

    @_around(model, "save_base")
    def refuse_early(row: Model, proceed: Any, /, *args: Any, **kwargs: Any) -> None:
        # Once the save is under way, an exception would spoil the caller's transaction.
        using = kwargs.get("using") or router.db_for_write(type(row), instance=row)
        writes = overwrites(row, using, kwargs.get("force_insert"), kwargs.get("update_fields"))
        if writes and not kwargs.get("raw") and subjects.is_changed(row, column):
            with visits.atomic():
                _catch_up(row, model, column)
        proceed(*args, **kwargs)

    @_around(model, "_save_table")
    def save(
        row: Model, proceed: Any, raw: bool = False, cls: Any = None, force_insert: Any = False,
        force_update: bool = False, using: str = "", update_fields: Any = None,
    ) -> Any:  # fmt: skip
        arguments = (raw, cls, force_insert, force_update, using, update_fields)
        if cls is model and not raw and overwrites(row, using, force_insert, update_fields):
            with _joined():
                _catch_up(row, model, column)
                updated = proceed(*arguments)
        else:
            updated = proceed(*arguments)
        if cls is model and (update_fields is None or column in update_fields):
            subjects.remember(row, column)
        return updated


def _catch_up(row: Model, model: type[Model], column: str) -> None:
    """Lock a row that is about to be saved. If it is bound, give the object the stored state."""
    for chart, subject in _by_column[model, column].items():
        stored = subjects.lock_column(subject, [row.pk], column)
        if not stored or stored[0] == getattr(row, column):
            continue
        # A statement of its own, so that it sees an instance that was started during the wait for the lock.
        if subjects.instances(chart, [subjects.canonical_id(subject, row.pk)]).exists():
            if subjects.is_changed(row, column):
                problem = f'{subject.model}.{column} follows the chart "{chart}". Fire an event to change it.'
                raise Refused("field-reserved", problem, {column: problem})
            row.__dict__[column] = stored[0]


@cache
def _guard_deletes(model: type[Model]) -> None:
    _guard_collector()
    for sender in apps.get_models():
        if sender._meta.concrete_model is model:
            pre_delete.connect(_before_delete, sender)


@cache
def _guard_collector() -> None:
    # As for on_delete=PROTECT: the admin lists what is in the way, and the caller's transaction stays usable.
    @_around(Collector, "add")
    def add(collector: Collector, proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
        rows = proceed(*args, **kwargs)
        for start in range(0, len(rows), ROWS):
            _protect(rows[start : start + ROWS], collector.using)
        return rows


def _before_delete(instance: Model, using: str, **kwargs: Any) -> None:
    """Asks again, in the transaction of the delete, so that the lock lasts until the row is gone."""
    _protect([instance], using)


def _protect(rows: Sequence[Model], using: str) -> None:
    bound = _by_model.get(rows[0]._meta.concrete_model)
    for chart, subject in bound.items() if bound and using == sql.alias() else ():
        with _joined():
            keys = subjects.lock_column(subject, [row.pk for row in rows], "pk")
            busy = set[Model](subjects.unfinished(chart, [str(key) for key in keys]))
        if busy:
            raise ProtectedError(f'Cannot delete a {subject.model} whose instance of "{chart}" is unfinished.', busy)


@contextmanager
def _joined() -> Iterator[None]:
    """A transaction with no savepoint: one for each row would slow a host's long transaction down."""
    with transaction.atomic(using=sql.alias(), savepoint=False):
        sql.take_write_lock(sql.connection())
        yield


def _around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Put a function in place of a method. Its second argument is the method that it stands in front of."""
    own = vars(owner).get(name)

    def install(wrapper: Callable[..., Any]) -> None:
        @wraps(getattr(owner, name))
        def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            return wrapper(self, own.__get__(self) if own else getattr(super(owner, self), name), *args, **kwargs)

        setattr(owner, name, method)

    return install
