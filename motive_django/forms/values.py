"""Stores the cleaned values that are not plain data, such as rows of models, and gives them back with their types."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from typing import Any

from django.apps import apps
from django.db import router
from django.db.models import Case, Model, QuerySet, When
from django.utils.functional import Promise
from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python

from motive_django import locales
from motive_django.chart.definition import stored_values
from motive_django.chart.definition.stored_values import Stored

PLAIN_BASES: tuple[Any, ...] = (dict, list, tuple, int)  # a value of a subclass is stored as one of these


def encode(value: Any) -> Stored:
    return stored_values.encode(value, _encode_other)


def _encode_other(value: Any) -> Stored:
    if isinstance(value, Model):
        return {"type": "row", "value": encode(value.pk), "model": value._meta.label}
    if isinstance(value, QuerySet):
        return {"type": "rows", "value": [encode(row.pk) for row in value], "model": value.model._meta.label}
    if not isinstance(value, Enum):
        for plain in PLAIN_BASES:
            if isinstance(value, plain):
                return encode(plain(value))
    with locales.reading_in(locales.of_site()):  # so that every reader makes the same text of it
        text = "".join(str(value))
        if isinstance(value, str | Promise) and not isinstance(value, Enum):
            return text
        return {"type": "object", "value": text} | _recipe(value)


def _recipe(value: Any) -> dict[str, Any]:
    """How to make the object again, if its class says that in one of the ways that Django or pydantic know."""
    kind = type(value)
    name = f"{kind.__module__}:{kind.__qualname__}"
    if _find_class(name) is not kind:
        return {}
    with suppress(Exception):  # it has parts that cannot be stored
        if _is_known_to_pydantic(kind):
            data = encode(to_jsonable_python(value, round_trip=True))
        else:
            _, arguments, options = value.deconstruct()
            data = encode([list(arguments), options])
        if _make(kind, stored_values.decode(data)) == value:
            return {"class": name, "data": data}
    return {}


def _find_class(name: str) -> Any:
    """Nothing is imported, and no other kind of class is ever called, whatever a stored name says."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    is_allowed = isinstance(found, type) and (_is_known_to_pydantic(found) or hasattr(found, "deconstruct"))
    return found if is_allowed else None


def _is_known_to_pydantic(kind: type) -> bool:
    return issubclass(kind, Enum | BaseModel) or is_dataclass(kind)


def _make(kind: type, data: Any) -> Any:
    if _is_known_to_pydantic(kind):
        return TypeAdapter(kind).validate_python(data)
    arguments, options = data
    return kind(*arguments, **options)


def restore(values: Mapping[str, Stored]) -> dict[str, Any]:
    """A row is found by its key, whatever its field offers now, or is None. An object with no recipe is its text."""
    keys = defaultdict(list)
    for part in _parts(values.values()):
        if part["type"] == "row":
            keys[part["model"]].append(stored_values.decode(part["value"]))
    rows = {label: _rows_of(label).in_bulk(own) for label, own in keys.items() if _has_model(label)}

    def decode_other(stored: Stored) -> Any:
        value = stored_values.decode(stored["value"])
        if stored["type"] == "row":
            return rows.get(stored["model"], {}).get(value)
        if stored["type"] == "rows":
            return _in_order(stored["model"], value) if _has_model(stored["model"]) else None
        kind = _find_class(stored.get("class", ""))
        return _make(kind, stored_values.decode(stored["data"])) if kind else value

    return {path: stored_values.decode(stored, decode_other) for path, stored in values.items()}


def needs_its_field(stored: Stored) -> bool:
    """Whether it holds an object that only the form's field can make, such as a phone number or a file."""
    return any(part["type"] == "object" and "class" not in part for part in _parts([stored]))


def _parts(values: Iterable[Stored]) -> Iterator[dict[str, Any]]:
    for stored in values:
        if type(stored) is dict:
            yield stored
            stored = stored["value"]
        if type(stored) is list:
            yield from _parts(stored)


def _has_model(label: str) -> bool:
    with suppress(LookupError):
        return bool(apps.get_model(label))
    return False


def _rows_of(label: str) -> QuerySet[Any]:
    model = apps.get_model(label)
    return model._base_manager.using(router.db_for_write(model))  # type: ignore[no-any-return]


def _in_order(label: str, keys: list[Any]) -> QuerySet[Any]:
    places = [When(pk=key, then=place) for place, key in enumerate(keys)]
    return _rows_of(label).filter(pk__in=keys).order_by(Case(*places)) if keys else _rows_of(label).none()


def as_json(cleaned: Any) -> Any:
    """Model instances become their primary keys, and a value of any other unknown class becomes its text."""

    def plain(value: Any) -> Any:
        if isinstance(value, Model | QuerySet):
            return value.pk if isinstance(value, Model) else list(value)
        with locales.reading_in(locales.of_site()):
            return str(value)

    return to_jsonable_python(cleaned, by_alias=False, round_trip=True, fallback=plain)
