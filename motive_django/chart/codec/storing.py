"""Turns contexts, events and intents into JSON text and back.

Not every Python value survives that: a date in an untyped field comes back as text. So `encode` reads back what it
wrote, and refuses a value that changed, naming the field.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from motive_django.chart.codec.comparing import first_difference
from motive_django.chart.codec.limits import check_storable, is_too_deep, too_deep
from motive_django.chart.codec.refusals import dotted, invalid_code, refusal_of
from motive_django.chart.errors import Refused
from motive_django.chart.schemas import layout, without_clock
from motive_django.chart.validation import Validated, read_changes

M = TypeVar("M", bound=BaseModel)


def encode(value: M, limit: int | None = None, stored: tuple[M, str] | None = None) -> tuple[str, M]:
    """The text to store, and the value as it will be read back. A value that would come back changed is refused.

    `stored` is the context that this one replaces, with the text that it was read from.
    """
    model = type(value)
    if not value.__dict__:
        return "{}", value
    text = _write(model.__pydantic_serializer__.to_json, value, limit, round_trip=True, warnings=False)
    old, old_text = stored or (value, "")
    if text == old_text:
        restored = old
    elif old_text and layout(model).independent:
        restored = _restore_changes(text, value, old, old_text)
    else:
        restored = restore(model, text)
    path = None if restored.__dict__ == value.__dict__ else first_difference(value, restored, ())
    if path is not None:
        reason = "This would not come back from storage as it is. Give it a type that JSON can restore."
        raise Refused(invalid_code(model), errors={dotted(path): reason})
    return text, restored


def _restore_changes(text: str, value: M, old: M, old_text: str) -> M:
    """Like `restore`, but what was validated when the old context was read is not validated a second time."""
    model = type(value)
    unchanged = [name for name in layout(model).independent if value.__dict__[name] is old.__dict__[name]]
    try:
        return read_changes(text, old, old_text, unchanged)  # type: ignore[no-any-return]
    except ValidationError as error:
        raise refusal_of(model, error) from error


def restore(model: type[M], text: str) -> M:
    """Read back what `encode` wrote. Types that check the clock did so when the value arrived."""
    try:
        return without_clock(model).validate_json(text, by_name=True)  # type: ignore[no-any-return]
    except ValidationError as error:
        raise refusal_of(model, error) from error


def dump(value: object, limit: int | None = None) -> str:
    """The JSON text of untyped input. What cannot be stored is refused, with its path."""
    return _write(to_json, value, limit, fallback=_skip_validated)


def _skip_validated(value: object) -> None:
    if not isinstance(value, Validated):  # only its model can write it, so `encode` checks it later
        raise ValueError(f"{type(value).__name__} cannot be written as JSON.")


def _write(serialize: Callable[..., bytes], value: object, limit: int | None, **options: Any) -> str:
    try:
        data = serialize(value, by_alias=False, **options)
    except ValueError as error:
        check_storable(value, ())
        raise Refused("malformed", errors="This holds a value that cannot be written as JSON.") from error
    if limit is not None and len(data) > limit:
        raise Refused("too-large", errors=f"This is {len(data):,} bytes; the limit is {limit:,}.")
    if is_too_deep(data):
        raise too_deep()
    # Walking the value is slow, so the text is searched first. Searching for one byte is faster than for a word.
    if any(word[:1] in data and word in data for word in (b"\\u0000", b"NaN", b"Infinity")):
        check_storable(value, ())
    return data.decode()
