"""Reads the columns of the project's rows: on the primary database, and whatever the active language."""

from collections.abc import Mapping
from copy import copy
from types import SimpleNamespace
from typing import Any

from django.db import models, router


def is_stored(row: object) -> bool:
    return isinstance(row, models.Model) and not row._state.adding


def primary(row_or_model: Any) -> str:
    """Rows are read where they are written, since a replica may be behind."""
    if isinstance(row_or_model, type):
        return router.db_for_write(row_or_model)
    return router.db_for_write(type(row_or_model), instance=row_or_model)


def on_primary(rows: Any) -> Any:
    if router.db_for_read(rows.model) != primary(rows.model):
        return rows.using(primary(rows.model)).defer(None)  # a deferred column would be read from the replica
    return rows.using(rows.select_for_update().db)  # the queryset may name a database of its own


def related_rows(field: Any, row: Any) -> Any:
    return getattr(row, field.name).all().using(primary(row))


def columns_of(field: Any) -> list[Any]:
    """A field with a descriptor of its own may keep its value in columns beside it: `price_currency`, or `name_de`."""
    descriptor = type(vars(field.model).get(field.attname))
    if field.many_to_many or descriptor.__module__.startswith(("django.", "builtins")):
        return [field]
    others = (column for column in field.model._meta.concrete_fields if column.name != field.name)
    return [field, *(column for column in others if _belongs_to(column, field))]


def _belongs_to(column: Any, field: Any) -> bool:
    """It is named after the field, or refers to it."""
    referred_to = (value.name for value in vars(column).values() if isinstance(value, models.Field))
    return column.name.startswith(f"{field.name}_") or field.name in referred_to


def as_json(column: Any, row: Any) -> Any:
    """What the column holds, and not what a descriptor makes of that."""
    if column.many_to_many:
        return sorted(str(key) for key in related_rows(column, row).values_list("pk", flat=True))
    getattr(row, column.attname)  # it may be deferred
    value = vars(row).get(column.attname)
    if value is None:
        return None
    text = column.value_to_string(SimpleNamespace(**{column.attname: value}))
    return text if isinstance(text, str | int | float | list | dict) else str(text)


def value_from_json(field: Any, row: Any, known: Mapping[str, Any]) -> Any:
    """The field's value, if the row's columns held what `as_json` once gave."""
    if field.many_to_many:
        model = field.related_model
        return list(model._base_manager.using(primary(model)).filter(pk__in=known[field.name]))
    old = copy(row)
    for column in columns_of(field):
        if column.name in known:
            vars(old)[column.attname] = None if known[column.name] is None else column.to_python(known[column.name])
    return field.value_from_object(old)


def filled(row: Any, values: Mapping[Any, Any]) -> Any:
    """A copy of the row, given these values by field as a ModelForm would give them."""
    found = copy(row)
    for field, value in values.items():
        field.save_form_data(found, value)
    return found


def differing(one: Any, other: Any) -> set[str]:
    """The names of the columns in which two copies of a row differ."""
    in_both = vars(one).keys() & vars(other).keys()
    loaded = (column for column in one._meta.concrete_fields if column.attname in in_both)
    return {column.name for column in loaded if as_json(column, one) != as_json(column, other)}
