"""What cannot be stored: deep nesting, NUL, lone surrogates, and numbers that are not finite."""

import math
from decimal import Decimal

from motive_django.chart.codec.members import members_of
from motive_django.chart.codec.refusals import Path, dotted
from motive_django.chart.errors import Refused, gettext_noop

MAX_DEPTH = 64
_ONE_BRACKET = bytes.maketrans(b"{}", b"[]")
_NEITHER_BRACKET_NOR_QUOTE = bytes(set(range(256)) - set(b'[]{}"'))


def is_too_deep(data: bytes) -> bool:
    if sum(data.count(opener) for opener in (b"{", b"[") if opener in data) <= MAX_DEPTH:
        return False
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    brackets = b"".join(unescaped.translate(_ONE_BRACKET, _NEITHER_BRACKET_NOR_QUOTE).split(b'"')[::2])
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")  # takes away the innermost level
    return b"[]" in brackets


def too_deep() -> Refused:
    return Refused("too-large", errors=f"This is nested over {MAX_DEPTH} deep.")


def check_storable(value: object, path: Path) -> None:
    if isinstance(value, str):
        if "\0" in value:
            raise Refused("malformed", errors={dotted(path): gettext_noop("Text cannot hold a NUL character.")})
        if not value.isascii() and value.encode(errors="ignore").decode() != value:
            raise Refused("malformed", errors={dotted(path): gettext_noop("Text cannot hold a lone surrogate.")})
    elif isinstance(value, float | Decimal):
        if not (value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)):
            raise Refused("malformed", errors={dotted(path): gettext_noop("A number must be finite.")})
    else:
        _check_members(value, path)


def _check_members(value: object, path: Path) -> None:
    members = members_of(value)
    if members is None:
        return
    if len(path) >= MAX_DEPTH:
        raise too_deep()
    for key, member in members.items():
        check_storable(key, (*path, key))
        check_storable(member, (*path, key))
