"""Turns pydantic's errors into refusals, which never quote the input."""

from collections.abc import Collection

from pydantic import BaseModel, ValidationError

from motive_django.chart.definition import Context
from motive_django.chart.errors import WHOLE, Refused
from motive_django.chart.schemas import VALIDATED

MAX_ERRORS = 100  # so that a request with many invalid items does not get a far larger response
Path = tuple[object, ...]


def dotted(path: Path) -> str:
    return ".".join(str(part)[:100] for part in path) or WHOLE


def refusal_of(model: type[BaseModel], error: ValidationError, hidden: Collection[str] = ()) -> Refused:
    errors: dict[str, list[str]] = {}
    for found in error.errors(include_url=False, include_context=False, include_input=False)[:MAX_ERRORS]:
        if not (found["loc"] and found["loc"][0] in hidden):
            path = tuple(part for part in found["loc"] if part != VALIDATED)
            errors.setdefault(dotted(path), []).append(found["msg"])
    return Refused(invalid_code(model), errors=errors)


def invalid_code(model: type[BaseModel]) -> str:
    return "invalid-context" if issubclass(model, Context) else "invalid-event"
