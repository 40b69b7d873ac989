"""Turns contexts, events and intents into JSON text and back.

Not every Python value survives JSON and the database: NaN and NUL cannot be stored, and a date in an untyped field
comes back as text. So `encode` reads back what it wrote, and refuses a value that changed, naming the field.
This file also compares and hashes values by content, and keeps browsers from rounding large integers.
"""

import json
import math
from collections import deque
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import fields as dataclass_fields
from dataclasses import is_dataclass
from datetime import UTC, datetime, timezone
from decimal import Decimal, InvalidOperation
from enum import Enum
from functools import cache
from hashlib import sha256
from itertools import compress
from operator import ne
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_json, to_jsonable_python

from motive_django.chart.definition import Context
from motive_django.chart.definition.values import LongNumber, Value
from motive_django.chart.errors import WHOLE, Refused, gettext_noop
from motive_django.chart.schemas import VALIDATED, layout, without_clock
from motive_django.chart.validation import Validated, validate_changes

M = TypeVar("M", bound=BaseModel)

MAX_DEPTH = 64
MAX_ERRORS = 100  # so that a request with many invalid items does not get a far larger response
Path = tuple[object, ...]

_sorted_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode
_ONE_BRACKET = bytes.maketrans(b"{}", b"[]")
_NEITHER_BRACKET_NOR_QUOTE = bytes(set(range(256)) - set(b'[]{}"'))
SAFE_INTEGER = 2**53 - 1  # the largest that JavaScript reads without rounding
# Turns each digit into a zero, and each character that can come before a number into a comma.
_ZEROS_AND_COMMAS = bytes.maketrans(b"123456789:[-", b"000000000,,,")


def build(model: type[M], fields: Mapping[str, Any] | str, hidden: Collection[str] = ()) -> M:
    """Validate fields, or JSON text. The errors never quote the input or name a hidden field."""
    try:
        if isinstance(fields, str):
            return model.model_validate_json(fields, by_name=True)
        return model.model_validate(fields, by_name=True)
    except ValidationError as error:
        raise _refusal(model, error, hidden) from error


def defaults(model: type[M]) -> M:
    """A value with its defaults. A default that is written as input, such as text for a date, is validated."""
    value = build(model, {})
    names = _defaults_to_validate(model)
    return replace(value, {name: value.__dict__[name] for name in names}) if names else value


def replace(value: M, fields: Mapping[str, Any], sources: Collection[BaseModel | None] = ()) -> M:
    """A copy of a value with some of its fields changed. What was copied from `sources` is not validated again."""
    found, current = layout(type(value)), value.__dict__
    try:
        has_cached_property = len(current) != len(found.fields)
        if found.converted or has_cached_property or (not sources and Validated in map(type, fields.values())):
            return validate_changes(value, fields, sources)  # type: ignore[no-any-return]
        # No field has a validator of its own, so checking them all changes nothing, and is quickest.
        return found.validate({**current, **fields}, by_name=True)  # type: ignore[no-any-return]
    except ValidationError as error:
        raise _refusal(type(value), error) from error


def restore(model: type[M], text: str) -> M:
    """Read back what `encode` wrote. Types that check the clock did so when the value arrived."""
    try:
        return without_clock(model).validate_json(text, by_name=True)  # type: ignore[no-any-return]
    except ValidationError as error:
        raise _refusal(model, error) from error


def encode(value: M, limit: int | None = None) -> tuple[str, M]:
    """The text to store, and the value as it will be read back. A value that would come back changed is refused."""
    model = type(value)
    if not value.__dict__:
        return "{}", value
    text = _write(model.__pydantic_serializer__.to_json, value, limit, round_trip=True, warnings=False)
    restored = restore(model, text)
    if restored.__dict__ != value.__dict__ and (path := _difference(value, restored, ())) is not None:
        reason = "This would not come back from storage as it is. Give it a type that JSON can restore."
        raise Refused(_invalid_code(model), errors={dotted(path): reason})
    return text, restored


def dump(value: object, limit: int | None = None) -> str:
    """The JSON text of untyped input. What cannot be stored is refused, with its path."""
    return _write(to_json, value, limit, fallback=_skip_validated)


def parse(data: bytes) -> Any:
    """Like json.loads, but a body that is too deep to be worth parsing is refused."""
    if not _is_too_deep(data.strip()[1:-1]):  # a body holds the context one level down
        with suppress(RecursionError):  # brackets that are never closed
            return json.loads(data, parse_float=_read_number)
    raise _too_deep()


def _read_number(text: str) -> float:
    """A JSON number with a fraction or an exponent, with none of its digits lost."""
    number = float(text)
    if repr(number) == text or not math.isfinite(number):
        return number
    try:
        exact = Decimal(text)
    except InvalidOperation as error:
        raise ValueError("The exponent is too large.") from error
    if exact == Decimal(repr(number)):
        return number
    if exact == int(exact):
        return int(exact)
    long = LongNumber(number)
    long.text = text
    return long


def build_from_parsed(model: type[M], fields: Mapping[str, Any], limit: int) -> M:
    """Validate what `parse` gave by the rules of JSON, in which even a strict date is text."""
    value = build(model, dump(fields, limit))
    if not _has_long_number(fields):
        return value
    # Pydantic rounds the numbers of JSON text to floats, but not those of Python values.
    try:
        return model.model_validate(fields, strict=False, by_name=True)
    except ValidationError as error:
        raise _refusal(model, error) from error


def _has_long_number(value: object) -> bool:
    return type(value) is LongNumber or any(map(_has_long_number, (_members(value) or {}).values()))


def plain(value: object) -> Any:
    """A value as the dicts, lists, text and numbers of its JSON."""
    return to_jsonable_python(value, by_alias=False, round_trip=True)


def plain_field(model: BaseModel, name: str, value: object) -> Any:
    """The JSON that one of a model's fields is stored as, if it holds this value."""
    changed = model.model_copy(update={name: value})
    data = changed.model_dump(mode="json", include={name}, by_alias=False, round_trip=True, warnings=False)
    return data.get(name)


def same(one: object, other: object) -> bool:
    """Equality that tells True from 1, and compares times as instants."""
    if _forms_differ(one, other) or _difference(one, other, ()) is not None:
        return False
    try:
        return to_json(one) == to_json(other) or fingerprint(one) == fingerprint(other)
    except ValueError:  # of a type that only its model can write
        return True


def fingerprint(*values: object) -> str:
    """A hash that equal content shares, whatever its key order or its way of writing numbers."""
    parts = [
        _canonical_fields(value, _fields_without_defaults(value)) if Value in type(value).__mro__ else _canonical(value)
        for value in values
    ]
    return sha256(_sorted_json(parts).encode()).hexdigest()[:32]


def may_round(value: Any) -> bool:
    """Whether a value may hold an integer that a browser would round. It is quick, and never wrongly says no."""
    return b"," + b"0" * 16 in to_json([_without_text(value)]).translate(_ZEROS_AND_COMMAS)


def _without_text(value: Any) -> Any:
    """Most of a large context is a form's text, which is quicker to leave out than to search."""
    return [_without_text(item) for item in value.values() if type(item) is not str] if type(value) is dict else value


def for_browser(value: Any) -> Any:
    """A JSON value with its big integers as text."""
    kind = type(value)
    if kind is dict:
        return {key: item if type(item) is str else for_browser(item) for key, item in value.items()}
    if kind is list:
        return [item if type(item) is str else for_browser(item) for item in value]
    return str(value) if kind is int and abs(value) > SAFE_INTEGER else value


def from_browser(value: Any, held: Any) -> Any:
    """Undo `for_browser` wherever a big integer that is held comes back as its text."""
    if type(value) is dict and type(held) is dict:
        return {key: from_browser(item, held.get(key)) for key, item in value.items()}
    if type(value) is list and type(held) is list:
        # By value as well as by place, since items move.
        texts = {for_browser(item): item for item in held if type(item) is int}
        items = [texts.get(item, item) if type(item) is str else item for item in value]
        return [*map(from_browser, items, held), *items[len(held) :]]
    return held if type(value) is str and type(held) is int and value == for_browser(held) else value


def dotted(path: Path) -> str:
    return ".".join(str(part)[:100] for part in path) or WHOLE


def _refusal(model: type[BaseModel], error: ValidationError, hidden: Collection[str] = ()) -> Refused:
    errors: dict[str, list[str]] = {}
    for found in error.errors(include_url=False, include_context=False, include_input=False)[:MAX_ERRORS]:
        if not (found["loc"] and found["loc"][0] in hidden):
            path = tuple(part for part in found["loc"] if part != VALIDATED)
            errors.setdefault(dotted(path), []).append(found["msg"])
    return Refused(_invalid_code(model), errors=errors)


@cache
def _defaults_to_validate(model: type[BaseModel]) -> list[str]:
    value = build(model, {})

    def comes_back(name: str, default: object) -> bool:
        with suppress(ValueError, Refused):
            back = restore(model, json.dumps({name: plain_field(value, name, default)})).__dict__[name]
            return type(back) is type(default) and same(default, back)
        return False

    return [name for name in model.model_fields if not comes_back(name, value.__dict__[name])]


def _skip_validated(value: object) -> None:
    if not isinstance(value, Validated):  # only its model can write it, so `encode` checks it later
        raise ValueError(f"{type(value).__name__} cannot be written as JSON.")


def _write(serialize: Callable[..., bytes], value: object, limit: int | None, **options: Any) -> str:
    try:
        data = serialize(value, by_alias=False, **options)
    except ValueError as error:
        _check_storable(value, ())
        raise Refused("malformed", errors="This holds a value that cannot be written as JSON.") from error
    if limit is not None and len(data) > limit:
        raise Refused("too-large", errors=f"This is {len(data):,} bytes; the limit is {limit:,}.")
    if _is_too_deep(data):
        raise _too_deep()
    # Walking the value is slow, so the text is searched first. Searching for one byte is faster than for a word.
    if any(word[:1] in data and word in data for word in (b"\\u0000", b"NaN", b"Infinity")):
        _check_storable(value, ())
    return data.decode()


def _is_too_deep(data: bytes) -> bool:
    if sum(data.count(opener) for opener in (b"{", b"[") if opener in data) <= MAX_DEPTH:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    brackets = b"".join(unescaped.translate(_ONE_BRACKET, _NEITHER_BRACKET_NOR_QUOTE).split(b'"')[::2])
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")  # takes away the innermost level
    return b"[]" in brackets


def _too_deep() -> Refused:
    return Refused("too-large", errors=f"This is nested over {MAX_DEPTH} deep.")


def _check_storable(value: object, path: Path) -> None:
    if isinstance(value, str):
        if "\0" in value:
            raise Refused("malformed", errors={dotted(path): gettext_noop("Text cannot hold a NUL character.")})
        if not value.isascii() and value.encode(errors="ignore").decode() != value:
            raise Refused("malformed", errors={dotted(path): gettext_noop("Text cannot hold a lone surrogate.")})
    elif isinstance(value, float | Decimal):
        if not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
            raise Refused("malformed", errors={dotted(path): gettext_noop("A number must be finite.")})
    elif (members := _members(value)) is not None:
        if len(path) >= MAX_DEPTH:
            raise _too_deep()
        for key, member in members.items():
            _check_storable(key, (*path, key))
            _check_storable(member, (*path, key))


def _members(value: object) -> Mapping[Any, Any] | None:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | set | frozenset | deque):
        return dict(enumerate(value))
    if isinstance(value, BaseModel):
        return {name: value.__dict__[name] for name in type(value).model_fields} | (value.model_extra or {})
    if is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclass_fields(value)}
    return None


def _forms_differ(one: object, other: object) -> bool:
    """A quick way to tell two large dicts of text apart, with no loop in Python. False proves nothing."""
    if type(one) is not dict or type(other) is not dict:
        return False
    if len(one) != len(other):
        return True
    key = next(compress(one, map(ne, one.values(), other.values())), None)
    return type(key) is str and type(one[key]) is str and one[key] != other.get(key)


def _difference(before: object, after: object, path: Path) -> Path | None:
    """The path at which two values first differ, or None. A tuple counts as equal to a list of its items."""
    if before == after or (isinstance(before, datetime) and _with_offset(before) == _with_offset(after)):
        return None
    if type(before) is not type(after) and not (isinstance(before, tuple) and isinstance(after, list | tuple)):
        return path
    mine, theirs = _comparable(before), _comparable(after)
    if mine is None or theirs is None or mine.keys() != theirs.keys() or len(path) > MAX_DEPTH:
        return path
    found = (_difference(mine[key], theirs[key], (*path, key)) for key in mine if mine[key] != theirs[key])
    return next((place for place in found if place is not None), None)


def _comparable(value: object) -> Mapping[Any, Any] | None:
    """The members of a value, under keys that an equal value shares."""
    if isinstance(value, set | frozenset):
        with suppress(ValueError):  # of a type that only its model can write
            value = sorted(value, key=fingerprint)
    members = _members(value)
    if members and datetime in set(map(type, members)):
        return {_with_offset(key): member for key, member in members.items()}
    return members


def _with_offset(value: object) -> object:
    """A time with a fixed offset. When clocks change, Python never finds times of different zones equal."""
    if isinstance(value, datetime) and (offset := value.utcoffset()) is not None:
        return value.replace(tzinfo=timezone(offset))
    return value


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
        return _canonical_fields(value, _members(value) or {})
    if isinstance(value, Validated):
        return _canonical_fields(value.source, {value.name: value.value})[value.name]
    if isinstance(value, Decimal):
        text = str(value)
        return text.rstrip("0").rstrip(".") if "." in text and "E" not in text else text
    if isinstance(value, datetime) and value.tzinfo:
        try:
            return value.astimezone(UTC).isoformat()
        except OverflowError:  # in UTC it is before the year 1 or after 9999
            return value.isoformat()
    return _canonical(value.value if isinstance(value, Enum) else plain(value))


def _invalid_code(model: type[BaseModel]) -> str:
    return "invalid-context" if issubclass(model, Context) else "invalid-event"
