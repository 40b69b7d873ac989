"""Compares and hashes values by their content. The hashes are stored, so they must never change."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timezone
from decimal import Decimal
from enum import Enum
from hashlib import sha256
from itertools import compress
from operator import ne
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_json

from motive_django.chart.codec.limits import MAX_DEPTH
from motive_django.chart.codec.members import members_of, plain
from motive_django.chart.codec.refusals import Path
from motive_django.chart.definition.values import Value
from motive_django.chart.validation import Validated

_sorted_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def same(one: object, other: object) -> bool:
    """Equality that tells True from 1, and compares times as instants."""
    if _forms_differ(one, other) or first_difference(one, other, ()) is not None:
        return False
    try:
        return to_json(one) == to_json(other) or fingerprint(one) == fingerprint(other)
    except ValueError:  # of a type that only its model can write
        return True


def _forms_differ(one: object, other: object) -> bool:
    """A quick way to tell two large dicts of text apart, with no loop in Python. False proves nothing."""
    if type(one) is not dict or type(other) is not dict:
        return False
    if len(one) != len(other):
        return True
    key = next(compress(one, map(ne, one.values(), other.values())), None)
    return type(key) is str and type(one[key]) is str and one[key] != other.get(key)


def first_difference(before: object, after: object, path: Path) -> Path | None:
    """The path at which two values first differ, or None. A tuple counts as equal to a list of its items."""
    if before == after or (isinstance(before, datetime) and _with_offset(before) == _with_offset(after)):
        return None
    is_tuple_read_back = isinstance(before, tuple) and isinstance(after, list | tuple)
    if type(before) is not type(after) and not is_tuple_read_back:
        return path
    mine, theirs = _comparable(before), _comparable(after)
    if mine is None or theirs is None or mine.keys() != theirs.keys() or len(path) > MAX_DEPTH:
        return path
    found = (first_difference(mine[key], theirs[key], (*path, key)) for key in mine if mine[key] != theirs[key])
    return next((place for place in found if place is not None), None)


def _comparable(value: object) -> Mapping[Any, Any] | None:
    """The members of a value, under keys that an equal value shares."""
    if isinstance(value, set | frozenset):
        with suppress(ValueError):  # of a type that only its model can write
            value = sorted(value, key=fingerprint)
    members = members_of(value)
    if members and datetime in set(map(type, members)):
        return {_with_offset(key): member for key, member in members.items()}
    return members


def _with_offset(value: object) -> object:
    """A time with a fixed offset. When clocks change, Python never finds times of different zones equal."""
    if not isinstance(value, datetime):
        return value
    offset = value.utcoffset()
    return value if offset is None else value.replace(tzinfo=timezone(offset))


def fingerprint(*values: object) -> str:
    """A hash that equal content shares, whatever its key order or its way of writing numbers."""
    parts = [_canonical_argument(value) for value in values]
    return sha256(_sorted_json(parts).encode()).hexdigest()[:32]


def _canonical_argument(value: object) -> Any:
    if Value in type(value).__mro__:
        return _canonical_fields(value, _fields_without_defaults(value))
    return _canonical(value)


def _fields_without_defaults(value: Any) -> dict[str, Any]:
    """The fields that are not at their defaults, so that adding a field changes no hash."""
    fields = type(value).model_fields
    return {name: value.__dict__[name] for name, info in fields.items() if not _is_default(value, name, info)}


def _is_default(value: BaseModel, name: str, info: FieldInfo) -> bool:
    if info.default_factory in (list, dict, set):
        return bool(value.__dict__[name] == info.get_default(call_default_factory=True))
    # Any other factory may give something else each time.
    return name not in value.model_fields_set if info.default_factory else same(value.__dict__[name], info.default)


def _canonical_fields(value: object, fields: Mapping[str, Any]) -> Any:
    try:
        return _canonical(fields)
    except ValueError:  # it holds a type that only its own serializer knows
        return _canonical({name: member for name, member in plain(value).items() if name in fields})


def _canonical(value: object) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return int(Decimal(repr(value))) if value.is_integer() else value
    if isinstance(value, dict):
        return {str(key): member if type(member) is str else _canonical(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [member if type(member) is str else _canonical(member) for member in value]
    if isinstance(value, set | frozenset):
        return sorted((_canonical(member) for member in value), key=repr)
    if isinstance(value, BaseModel):
        return _canonical_fields(value, members_of(value) or {})
    if isinstance(value, Validated):
        return _canonical_fields(value.source, {value.name: value.value})[value.name]
    return _canonical_scalar(value)


def _canonical_scalar(value: object) -> Any:
    if isinstance(value, Decimal):
        text = str(value)
        return text.rstrip("0").rstrip(".") if "." in text and "E" not in text else text
    if isinstance(value, datetime) and value.tzinfo:
        try:
            return value.astimezone(UTC).isoformat()
        except OverflowError:  # in UTC it is before the year 1 or after 9999
            return value.isoformat()
    return _canonical(value.value if isinstance(value, Enum) else plain(value))
