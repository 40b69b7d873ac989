"""Turns pydantic's errors into refusals, which never quote the input."""

from collections.abc import Collection

from pydantic import BaseModel, ValidationError

from motive_django.chart.definition import Context
from motive_django.chart.errors import CODES, WHOLE, Refused
from motive_django.chart.schemas import VALIDATED, layout

MAX_ERRORS = 100  # so that a request with many invalid items does not get a far larger response
NOT_VALID = CODES["invalid-context"][1]
Path = tuple[object, ...]


def dotted(path: Path) -> str:
    return ".".join(str(part)[:100] for part in path) or WHOLE


def refusal_of(model: type[BaseModel], error: ValidationError) -> Refused:
    errors: dict[str, list[str]] = {}
    for found in error.errors(include_url=False, include_context=False, include_input=False)[:MAX_ERRORS]:
        path = tuple(part for part in found["loc"] if part != VALIDATED)
        errors.setdefault(dotted(path), []).append(found["msg"])
    return Refused(invalid_code(model), errors=errors)


def without_hidden(refusal: Refused, model: type[BaseModel], hidden: Collection[str]) -> Refused:
    """A context's refusal, less what could quote a hidden field: all that a validator which can read one has said."""
    if not hidden or refusal.code != "invalid-context":
        return Refused(refusal.code, errors=refusal.errors)
    errors, found = {}, layout(model)
    for path, texts in refusal.errors.items():
        field = path.split(".")[0]
        if field in hidden:
            continue
        if field not in found.fields:
            errors[WHOLE] = [NOT_VALID]
        elif field in found.seeing_others:
            errors[field] = [NOT_VALID]
        else:
            errors[path] = texts
    return Refused(refusal.code, errors=errors)


def invalid_code(model: type[BaseModel]) -> str:
    return "invalid-context" if issubclass(model, Context) else "invalid-event"
