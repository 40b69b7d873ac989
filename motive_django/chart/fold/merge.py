"""The three-way merge of autosave, on plain JSON values."""

from typing import Any

from pydantic_core import to_json

from motive_django.chart.codec import Path, same

MISSING: Any = object()
SAFE_INTEGER = 2**53 - 1  # the largest that JavaScript reads without rounding
_SHAPES = bytes.maketrans(b"123456789:[-", b"000000000,,,")  # every digit, and all that can come before a number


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


def alike(one: Any, other: Any) -> bool:
    """Equal, or equal as a browser sees them."""
    if one is MISSING or other is MISSING:
        return one is other
    return same(one, other) or same(for_browser(one), for_browser(other))


def merge(base: Any, mine: Any, theirs: Any, path: Path, conflicts: list[Path]) -> Any:
    """Apply my changes since `base` to their value. Objects merge key by key; lists are single values."""
    if isinstance(mine, dict) and isinstance(theirs, dict):
        before = base if isinstance(base, dict) else {}
        merged = {}
        for key in {**theirs, **mine}:
            old, new, other = before.get(key, MISSING), mine.get(key, MISSING), theirs.get(key, MISSING)
            untouched = type(new) is str and new == old
            value = other if untouched else merge(old, new, other, (*path, key), conflicts)
            if value is not MISSING:
                merged[key] = value
        return merged
    if alike(mine, base) or alike(mine, theirs):
        return theirs
    if not alike(base, theirs):
        conflicts.append(path)
    return mine
