"""Values to and from JSON text, with nothing lost on the way."""

import json
import math
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import fields as dataclass_fields
from dataclasses import is_dataclass
from datetime import UTC, datetime, timezone
from decimal import Decimal
from enum import Enum
from functools import cache
from hashlib import sha256
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_json, to_jsonable_python

from motive_django.chart.definition.values import Context, Value
from motive_django.chart.errors import WHOLE, Refused, gettext_noop
from motive_django.chart.schemas import VALIDATED, layout, without_clock
from motive_django.chart.validation import Validated, validate_changes

M = TypeVar("M", bound=BaseModel)

MAX_DEPTH = 64
MAX_ERRORS = 100  # a megabyte of wrong items must not make ten of messages
Path = tuple[object, ...]

_sorted_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode
_ONE_BRACKET = bytes.maketrans(b"{}", b"[]")
_NEITHER_BRACKET_NOR_QUOTE = bytes(set(range(256)) - set(b'[]{}"'))
SAFE_INTEGER = 2**53 - 1  # the largest that JavaScript reads without rounding
_SHAPES = bytes.maketrans(b"123456789:[-", b"000000000,,,")  # every digit, and all that can come before a number


def build(model: type[M], fields: Mapping[str, Any] | str, hidden: Collection[str] = ()) -> M:
    """Validate fields, or JSON text. Messages never quote the input, nor speak of a hidden field."""
    try:
        if isinstance(fields, str):
            return model.model_validate_json(fields, by_name=True)
        return model.model_validate(fields, by_name=True)
    except ValidationError as error:
        raise _refusal(model, error, hidden) from error


def defaults(model: type[M]) -> M:
    """A value with its defaults. One that is written as input, such as text for a date, is validated."""
    value = build(model, {})
    names = _defaults_to_validate(model)
    return replace(value, {name: value.__dict__[name] for name in names}) if names else value


def replace(
    value: M, fields: Mapping[str, Any], hidden: Collection[str] = (), sources: Collection[BaseModel | None] = ()
) -> M:
    """A copy of a value with some of its fields changed. What was copied from `sources` is not validated again."""
    model = type(value)
    try:
        if layout(model).converted or (not sources and Validated in map(type, fields.values())):
            return validate_changes(value, fields, sources)  # type: ignore[no-any-return]
        # No field has a validator of its own, so checking them all changes nothing, and is quickest.
        data = {**value.__dict__, **fields}
        return model.__pydantic_validator__.validate_python(data, by_name=True)  # type: ignore[no-any-return]
    except ValidationError as error:
        raise _refusal(model, error, hidden) from error


def restore(model: type[M], text: str) -> M:
    """Read back what `encode` wrote. Types that check the clock did so when the value arrived."""
    try:
        return without_clock(model).validate_json(text, by_name=True)  # type: ignore[no-any-return]
    except ValidationError as error:
        raise _refusal(model, error, ()) from error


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
        back = restore(model, text)
        if back.__dict__ != value.__dict__ and (path := _difference(value, back, ())) is not None:
            reason = "This would not come back from storage as it is. Give it a type that JSON can restore."
            raise Refused(_invalid(model), errors={dotted(path): reason})
    except Refused as refusal:
        errors = {path: texts for path, texts in refusal.errors.items() if path.split(".")[0] not in hidden}
        raise Refused(refusal.code, errors=errors) from refusal
    return text, back


def dump(value: object, limit: int | None = None) -> str:
    """JSON text of untyped input, or a refusal that names the place of what cannot be stored."""
    try:
        data = to_json(value, by_alias=False, fallback=_checked_later)
    except ValueError as error:
        _unserialisable(value, error)
    return _vetted(data, value, limit)


def parse(data: bytes) -> Any:
    """Like json.loads, but a body that is too deep to be worth parsing is refused."""
    if not _is_too_deep(data.strip()[1:-1]):  # a body holds the context one level down
        with suppress(RecursionError):  # brackets that are never closed
            return json.loads(data)
    raise _too_deep()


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
    if _difference(one, other, ()) is not None:
        return False
    try:
        return to_json(one) == to_json(other) or fingerprint(one) == fingerprint(other)
    except ValueError:  # of a type that only its model can write
        return True


def fingerprint(*values: object) -> str:
    """A hash that equal content shares, whatever its key order or its way of writing numbers."""
    parts = [_of_model(value, _given(value)) if Value in type(value).__mro__ else _canonical(value) for value in values]
    return sha256(_sorted_json(parts).encode()).hexdigest()[:32]


def dotted(path: Path) -> str:
    return ".".join(str(part)[:100] for part in path) or WHOLE


def _refusal(model: type[BaseModel], error: ValidationError, hidden: Collection[str]) -> Refused:
    errors: dict[str, list[str]] = {}
    for found in error.errors(include_url=False, include_context=False, include_input=False)[:MAX_ERRORS]:
        if not (found["loc"] and found["loc"][0] in hidden):
            path = tuple(part for part in found["loc"] if part != VALIDATED)
            errors.setdefault(dotted(path), []).append(found["msg"])
    return Refused(_invalid(model), errors=errors)


@cache
def _defaults_to_validate(model: type[BaseModel]) -> list[str]:
    value = build(model, {})

    def comes_back(name: str, default: object) -> bool:
        with suppress(ValueError, Refused):
            back = restore(model, json.dumps({name: plain_field(value, name, default)})).__dict__[name]
            return type(back) is type(default) and same(default, back)
        return False

    return [name for name in model.model_fields if not comes_back(name, value.__dict__[name])]


def _checked_later(value: object) -> None:
    if not isinstance(value, Validated):  # only its model can write it, which `encode` does
        raise ValueError(f"{type(value).__name__} has no JSON form.")


def _vetted(data: bytes, value: object, limit: int | None) -> str:
    if limit is not None and len(data) > limit:
        raise Refused("too-large", errors=f"This is {len(data):,} bytes; the limit is {limit:,}.")
    if _is_too_deep(data):
        raise _too_deep()
    # The text shows cheaply whether the walk, which names the place, could find anything.
    # A search for one byte is many times faster than one for a word.
    if any(word[:1] in data and word in data for word in (b"\\u0000", b"NaN", b"Infinity")):
        _inspect(value, ())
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


def _unserialisable(value: object, error: ValueError) -> NoReturn:
    _inspect(value, ())
    raise Refused("malformed", errors="This holds a value that has no JSON form.") from error


def _inspect(value: object, path: Path) -> None:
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
            _inspect(key, (*path, key))
            _inspect(member, (*path, key))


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


def _difference(before: object, after: object, path: Path) -> Path | None:
    """Where a trip through JSON changed a value. A tuple may come back as a list."""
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
    """In the hour that a zone repeats or skips, Python finds a time equal to none of another zone."""
    if isinstance(value, datetime) and (offset := value.utcoffset()) is not None:
        return value.replace(tzinfo=timezone(offset))
    return value


def _given(value: Any) -> dict[str, Any]:
    """An event's or a context's fields, less the defaults: a deploy that adds a field must change no hash."""
    fields = type(value).__pydantic_fields__
    return {name: value.__dict__[name] for name, info in fields.items() if not _is_default(value, name, info)}


def _is_default(value: BaseModel, name: str, info: FieldInfo) -> bool:
    if info.default_factory in (list, dict, set):
        return bool(value.__dict__[name] == info.get_default(call_default_factory=True))
    # Any other factory may give something else each time.
    return name not in value.model_fields_set if info.default_factory else same(value.__dict__[name], info.default)


def _of_model(value: object, fields: Mapping[str, Any]) -> Any:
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
        return _of_model(value, _members(value) or {})
    if isinstance(value, Validated):
        return _of_model(value.source, {value.name: value.value})[value.name]
    if isinstance(value, Decimal):
        text = str(value)
        return text.rstrip("0").rstrip(".") if "." in text and "E" not in text else text
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat()
    return _canonical(value.value if isinstance(value, Enum) else plain(value))


def _invalid(model: type[BaseModel]) -> str:
    return "invalid-context" if issubclass(model, Context) else "invalid-event"


def may_round(value: Any) -> bool:
    """A quick test, with no false negatives, for an integer that a browser would round."""
    return b"," + b"0" * 16 in to_json([value]).translate(_SHAPES)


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
