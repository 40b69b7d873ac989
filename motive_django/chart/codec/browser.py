"""Keeps browsers from rounding large integers, by sending those as text."""

from typing import Any

from pydantic_core import to_json

SAFE_INTEGER = 2**53 - 1  # the largest that JavaScript reads without rounding
# Turns each digit into a zero, and each character that can come before a number into a comma.
_ZEROS_AND_COMMAS = bytes.maketrans(b"123456789:[-", b"000000000,,,")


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
