"""Values to and from JSON text, with nothing lost on the way."""

import json
import math
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from hashlib import sha256
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json, to_jsonable_python

from motive_django.chart.errors import WHOLE, Refused
from motive_django.chart.values import Context

M = TypeVar("M", bound=BaseModel)

MAX_DEPTH = 64
MAX_ERRORS = 100  # a megabyte of wrong items must not make ten of messages
Path = tuple[object, ...]


def build(model: type[M], fields: Mapping[str, Any] | str, hidden: Collection[str] = ()) -> M:
    """Validate fields, or JSON text. Messages never quote the input, nor speak of a hidden field."""
    try:
        if isinstance(fields, str):
            return model.__pydantic_validator__.validate_json(fields)  # type: ignore[no-any-return]
        return model.__pydantic_validator__.validate_python(fields)  # type: ignore[no-any-return]
    except ValidationError as error:
        errors: dict[str, list[str]] = {}
        for found in error.errors(include_url=False, include_context=False, include_input=False)[:MAX_ERRORS]:
            if not (found["loc"] and found["loc"][0] in hidden):
                errors.setdefault(_dotted(found["loc"]), []).append(found["msg"])
        raise Refused(_invalid(model), errors=errors) from error


def encode(value: M, limit: int | None = None, hidden: Collection[str] = ()) -> tuple[str, M]:
    """The text to store, and the value as it will come back. Refuses what would come back changed."""
    model = type(value)
    if not value.__dict__:
        return "{}", value
    try:
        try:
            data = model.__pydantic_serializer__.to_json(value, by_alias=False, round_trip=True, warnings=False)
        except ValueError as error:
            _unserialisable(value, error)
        text = _vetted(data, value, limit)
        back = build(model, text, hidden)
        if back.__dict__ != value.__dict__ and (path := _difference(value, back, ())) is not None:
            reason = "This would not come back from storage as it is. Give it a type that JSON can restore."
            raise Refused(_invalid(model), errors={_dotted(path): reason})
    except Refused as refusal:
        errors = {path: texts for path, texts in refusal.errors.items() if path.split(".")[0] not in hidden}
        raise Refused(refusal.code, errors=errors) from refusal
    return text, back


def dump(value: object, limit: int | None = None) -> str:
    """JSON text of untyped input, or a refusal that names the place of what cannot be stored."""
    try:
        data = to_json(value, by_alias=False)
    except ValueError as error:
        _unserialisable(value, error)
    return _vetted(data, value, limit)


def plain(value: object) -> Any:
    """A value as the dicts, lists, text and numbers of its JSON."""
    return to_jsonable_python(value, by_alias=False, round_trip=True)


def same(one: object, other: object) -> bool:
    """Equality that tells True from 1."""
    return one == other and (to_json(one) == to_json(other) or _canonical(one) == _canonical(other))


def fingerprint(*values: object) -> str:
    """A hash that equal content shares, whatever its key order or its way of writing numbers."""
    return sha256(json.dumps(_canonical(values), sort_keys=True).encode()).hexdigest()[:32]


def _vetted(data: bytes, value: object, limit: int | None) -> str:
    if limit is not None and len(data) > limit:
        raise Refused("too-large", errors=f"This is {len(data):,} bytes; the limit is {limit:,}.")
    # The text shows cheaply whether the walk, which names the place, could find anything.
    suspect = b"\\u0000" in data or b"NaN" in data or b"Infinity" in data
    if suspect or data.count(b"{") + data.count(b"[") > MAX_DEPTH:
        _inspect(value, ())
    return data.decode()


def _unserialisable(value: object, error: ValueError) -> NoReturn:
    _inspect(value, ())
    raise Refused("malformed", errors="This holds a value that has no JSON form.") from error


def _inspect(value: object, path: Path) -> None:
    if isinstance(value, str):
        if "\0" in value:
            raise Refused("malformed", errors={_dotted(path): "Text cannot hold a NUL character."})
        if not value.isascii() and value.encode(errors="ignore").decode() != value:
            raise Refused("malformed", errors={_dotted(path): "Text cannot hold a lone surrogate."})
    elif isinstance(value, float | Decimal):
        if not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
            raise Refused("malformed", errors={_dotted(path): "A number must be finite."})
    elif (members := _members(value)) is not None:
        if len(path) >= MAX_DEPTH:
            raise Refused("too-large", errors={_dotted(path[:4]): f"This is nested over {MAX_DEPTH} deep."})
        for key, member in members.items():
            _inspect(key, (*path, key))
            _inspect(member, (*path, key))


def _members(value: object) -> Mapping[Any, Any] | None:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | set | frozenset):
        return dict(enumerate(value))
    if isinstance(value, BaseModel):
        return {name: value.__dict__[name] for name in type(value).model_fields}
    return None


def _difference(before: object, after: object, path: Path) -> Path | None:
    """Where a trip through JSON changed a value. A tuple may come back as a list."""
    if before == after:
        return None
    mine, theirs = _members(before), _members(after)
    retyped = type(before) is not type(after) and not isinstance(before, tuple)
    if mine is None or theirs is None or retyped or mine.keys() != theirs.keys():
        return path
    found = (_difference(mine[key], theirs[key], (*path, key)) for key in mine)
    return next((place for place in found if place is not None), None)


def _canonical(value: object) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return int(Decimal(repr(value))) if value.is_integer() else value
    if isinstance(value, dict):
        return {str(key): _canonical(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(member) for member in value]
    if isinstance(value, set | frozenset):
        return sorted((_canonical(member) for member in value), key=repr)
    if isinstance(value, BaseModel):
        # Defaults are left out, so that a deploy which adds a field changes no hash.
        return {
            name: _canonical(value.__dict__[name])
            for name, info in type(value).model_fields.items()
            if (name in value.model_fields_set if info.default_factory else value.__dict__[name] != info.default)
        }
    if isinstance(value, Decimal):
        text = str(value)
        return text.rstrip("0").rstrip(".") if "." in text and "E" not in text else text
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat()
    return _canonical(value.value) if isinstance(value, Enum) else plain(value)


def _invalid(model: type[BaseModel]) -> str:
    return "invalid-context" if issubclass(model, Context) else "invalid-event"


def _dotted(path: Path) -> str:
    return ".".join(str(part)[:100] for part in path) or WHOLE
