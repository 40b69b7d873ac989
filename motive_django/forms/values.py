"""Stores the cleaned values that are not plain data, such as rows of models, and gives them back with their types."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

from django.apps import apps
from django.db import router
from django.db.models import Case, Model, QuerySet, When
from django.utils.functional import Promise
from pydantic import BaseModel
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
    recipe = _recipe(value)
    if not recipe and not isinstance(value, Enum):
        for plain in PLAIN_BASES:
            if isinstance(value, plain):
                return encode(plain(value))
    with locales.reading_in(locales.of_site()):  # so that every reader makes the same text of it
        text = "".join(str(value))
        if isinstance(value, str | Promise) and not isinstance(value, Enum):
            return text
        return {"type": "object", "value": text} | recipe


def _recipe(value: Any) -> dict[str, Any]:
    """How to make the object again, if its class says what it is made of."""
    kind = type(value)
    name = f"{kind.__module__}:{kind.__qualname__}"
    if _find_class(name) is not kind:
        return {}
    with suppress(Exception):  # it has parts that cannot be stored
        data = encode(_arguments_of(value))
        if _make(kind, restore({"data": data})["data"]) == value:
            return {"class": name, "data": data}
    return {}


def _arguments_of(value: Any) -> list[Any]:
    """The positional ones, and those by name."""
    if isinstance(value, Enum):
        return [[value.value], {}]
    if isinstance(value, BaseModel):
        return [[], dict(value)]
    if is_dataclass(value):
        return [[], {field.name: getattr(value, field.name) for field in fields(value) if field.init}]
    if isinstance(value, tuple):
        return [list(value), {}]
    _, arguments, options = value.deconstruct()
    return [list(arguments), options]


def _find_class(name: str) -> Any:
    """Nothing is imported, and no other kind of class is ever called, whatever a stored name says."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) and _holds_data(found) else None


def _holds_data(kind: type) -> bool:
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return is_named_tuple or issubclass(kind, Enum | BaseModel) or is_dataclass(kind) or hasattr(kind, "deconstruct")


def _make(kind: type, data: Any) -> Any:
    arguments, options = data
    if issubclass(kind, BaseModel):
        return kind.model_construct(**options)  # its validators have run once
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
        if kind := _find_class(stored.get("class", "")):
            data = stored_values.decode(stored["data"], decode_other)
            with suppress(Exception):  # a deploy has changed the class, or removed the member of an enum
                return _make(kind, data)
        return value

    return {path: stored_values.decode(stored, decode_other) for path, stored in values.items()}


def needs_its_field(stored: Stored) -> bool:
    """Whether it holds an object that only the form's field can make, such as a phone number or a file."""
    if type(stored) is list:
        return any(map(needs_its_field, stored))
    if type(stored) is not dict:
        return False
    return "class" not in stored if stored["type"] == "object" else needs_its_field(stored["value"])


def _parts(values: Iterable[Stored]) -> Iterator[dict[str, Any]]:
    for stored in values:
        if type(stored) is dict:
            yield stored
            stored = stored.get("data", stored["value"])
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


def with_new_containers(value: Any) -> Any:
    """A copy of its lists and dicts, which hold the same objects."""
    if type(value) is dict:
        return {key: with_new_containers(item) for key, item in value.items()}
    return [with_new_containers(item) for item in value] if type(value) is list else value


def as_json(cleaned: Any) -> Any:
    """Model instances become their primary keys, and a value of any other unknown class becomes its text."""

    def plain(value: Any) -> Any:
        if isinstance(value, Model | QuerySet):
            return value.pk if isinstance(value, Model) else list(value)
        with locales.reading_in(locales.of_site()):
            return str(value)

    return to_jsonable_python(cleaned, by_alias=False, round_trip=True, fallback=plain)
