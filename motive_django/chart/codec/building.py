"""Makes a typed value from input, from its defaults, or from another with some fields changed."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from motive_django.chart.codec.comparing import same
from motive_django.chart.codec.members import plain_field
from motive_django.chart.codec.refusals import refusal_of
from motive_django.chart.codec.storing import restore
from motive_django.chart.errors import Refused
from motive_django.chart.schemas import layout
from motive_django.chart.validation import Validated, validate_changes

M = TypeVar("M", bound=BaseModel)


def build(model: type[M], fields: Mapping[str, Any] | str) -> M:
    """Validate fields, or JSON text. The errors never quote the input."""
    try:
        if isinstance(fields, str):
            return model.model_validate_json(fields, by_name=True)
        return model.model_validate(fields, by_name=True)
    except ValidationError as error:
        raise refusal_of(model, error) from error


def defaults(model: type[M]) -> M:
    """A value with its defaults. A default that is written as input, such as text for a date, is validated."""
    value = build(model, {})
    names = _defaults_to_validate(model)
    return replace(value, {name: value.__dict__[name] for name in names}) if names else value


def held(value: BaseModel, name: str) -> Any:
    """One of its fields, in a form that can be assigned without a validator converting it again."""
    return Validated(value, name) if name in layout(type(value)).converted else value.__dict__[name]


def replace(value: M, fields: Mapping[str, Any]) -> M:
    """A copy of a value with some of its fields changed. Only those are input, unless they are `Validated`."""
    found, current = layout(type(value)), value.__dict__
    try:
        has_cached_property = len(current) != len(found.fields)
        if found.converted or has_cached_property or Validated in map(type, fields.values()):
            return validate_changes(value, fields)  # type: ignore[no-any-return]
        # No field has a validator of its own, so checking them all changes nothing, and is quickest.
        return found.validate({**current, **fields}, by_name=True)  # type: ignore[no-any-return]
    except ValidationError as error:
        raise refusal_of(type(value), error) from error


@cache
def _defaults_to_validate(model: type[BaseModel]) -> list[str]:
    value = build(model, {})

    def comes_back(name: str, default: object) -> bool:
        with suppress(ValueError, Refused):
            back = restore(model, json.dumps({name: plain_field(value, name, default)})).__dict__[name]
            return type(back) is type(default) and same(default, back)
        return False

    return [name for name in model.model_fields if not comes_back(name, value.__dict__[name])]
