"""Context fields that hold attachments."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from pydantic import Field

from motive_django.chart.definition.values import Context, Value
from motive_django.chart.errors import ChartError
from motive_django.chart.schemas import layout

LIMITS = "x-files"  # where a field's limits sit in its JSON schema
MAX_COUNT, MAX_BYTES = 10, 10 * 1024 * 1024  # the default limits
MAX_ROWS = 2000  # that have files in one field; a formset takes as many by default
ROW_KEY = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Attachment(Value):
    """Describes a stored file in the context. Only the server writes it, from the bytes that it stored."""

    key: str
    name: str
    size: int
    sha256: str
    row: str | None = None  # the key of the formset's row that it belongs to


Files = tuple[Attachment, ...]


class Limits(NamedTuple):
    max_count: int = MAX_COUNT
    max_bytes: int = MAX_BYTES
    extensions: Sequence[str] = ()


def files(*, max_count: int = MAX_COUNT, max_bytes: int = MAX_BYTES, extensions: Sequence[str] = ()) -> Any:
    """The default of a `Files` field, with its limits. `max_bytes` is for each file, and `max_count` for each row."""
    if max_count < 1 or max_bytes < 1 or isinstance(extensions, str):
        raise ChartError('files() takes limits of at least 1, and a list of extensions such as ["pdf"].')
    limits = Limits(max_count, max_bytes, [extension.lower().lstrip(".") for extension in extensions])
    return Field(default=(), json_schema_extra={LIMITS: limits._asdict()})


def fields_with_attachments(model: type[Value]) -> list[str]:
    """The fields that can hold an Attachment, at any depth."""
    return layout(model).fields_with(lambda part: part["type"] == "model" and issubclass(part["cls"], Attachment))


@cache
def file_fields(context: type[Context]) -> dict[str, Limits]:
    found = {}
    for name, info in context.model_fields.items():
        extra: Any = info.json_schema_extra if isinstance(info.json_schema_extra, dict) else {}
        if info.annotation == Files:
            found[name] = Limits(**extra.get(LIMITS, {}))
        elif LIMITS in extra:
            raise ChartError(f"{context.__name__}.{name} has the default files(), so its type must be motive.Files.")
    return found
