"""The JSON in which a check keeps a cleaned value, so that it comes back with its type.

Text, whole numbers, booleans, None and lists stand for themselves. Anything else is `{"type": ..., "value": ...}`.
`forms/values.py` adds the types that need Django: rows of models, and objects of other classes.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

Stored = Any

COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "Decimal": Decimal,
    "UUID": UUID,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "float": float,
}


def encode(value: Any, encode_other: Callable[[Any], Stored]) -> Stored:
    kind = type(value)
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    if kind in (Decimal, UUID, date, time, float):
        return {"type": kind.__name__, "value": str(value)}
    if kind is datetime:
        return {"type": "datetime", "value": value.isoformat(), "zone": getattr(value.tzinfo, "key", None)}
    if kind is timedelta:
        return {"type": "timedelta", "value": [value.days, value.seconds, value.microseconds]}
    if kind is dict:
        return {"type": "dict", "value": [encode([key, item], encode_other) for key, item in value.items()]}
    if kind is not list and kind not in COLLECTIONS.values():
        return encode_other(value)
    items = [encode(item, encode_other) for item in value]
    if kind is list:
        return items
    return {"type": kind.__name__, "value": items if kind is tuple else sorted(items, key=repr)}


def decode(stored: Stored, decode_other: Callable[[Stored], Any] | None = None) -> Any:
    """Without `decode_other`, a row comes back as its key, and any other object as its text."""
    if type(stored) is list:
        return [decode(item, decode_other) for item in stored]
    if type(stored) is not dict:
        return stored
    kind, value = stored["type"], stored["value"]
    if kind in FROM_TEXT:
        return FROM_TEXT[kind](value)
    if kind == "datetime":
        return _in_zone(datetime.fromisoformat(value), stored["zone"])
    if kind == "timedelta":
        return timedelta(*value)
    if kind == "dict":
        return dict(decode(value, decode_other))
    if kind in COLLECTIONS:
        return COLLECTIONS[kind](decode(value, decode_other))
    return decode_other(stored) if decode_other else decode(value)


def _in_zone(moment: datetime, zone: str | None) -> datetime:
    with suppress(OverflowError):  # in UTC it is before the year 1 or after 9999
        return moment.astimezone(ZoneInfo(zone)) if zone else moment
    return moment


def is_same(one: Stored, other: Stored) -> bool:
    """Whether two stored values are equal, whatever the zones of their times or the zeros of their decimals."""
    return bool(_comparable(one) == _comparable(other))


def _comparable(stored: Stored) -> Any:
    if type(stored) is list:
        return [_comparable(item) for item in stored]
    if type(stored) is bool:
        return ("bool", stored)  # to Python, True is 1
    if type(stored) is not dict:
        return stored
    if stored["type"] == "Decimal" and (number := Decimal(stored["value"])).is_finite():
        return number
    if stored["type"] == "datetime" and (moment := datetime.fromisoformat(stored["value"])).tzinfo:
        return moment - datetime(1970, 1, 1, tzinfo=UTC)
    return (stored["type"], _comparable(stored["value"]), _comparable(stored.get("data")))
