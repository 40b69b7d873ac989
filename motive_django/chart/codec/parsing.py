"""Reads the JSON that a client sends, without rounding its numbers."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from motive_django.chart.codec.building import build
from motive_django.chart.codec.limits import is_too_deep, too_deep
from motive_django.chart.codec.members import members_of
from motive_django.chart.codec.refusals import refusal_of
from motive_django.chart.codec.storing import dump
from motive_django.chart.definition.values import LongNumber

M = TypeVar("M", bound=BaseModel)


def parse(data: bytes) -> Any:
    """Like json.loads, but a body that is too deep to be worth parsing is refused."""
    if not is_too_deep(data.strip()[1:-1]):  # a body holds the context one level down
        with suppress(RecursionError):  # brackets that are never closed
            return json.loads(data, parse_float=_read_number)
    raise too_deep()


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
        raise refusal_of(model, error) from error


def _has_long_number(value: object) -> bool:
    return type(value) is LongNumber or any(map(_has_long_number, (members_of(value) or {}).values()))
