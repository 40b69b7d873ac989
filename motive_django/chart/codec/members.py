"""Takes a typed value apart: into its members, or into plain JSON."""

from collections import deque
from collections.abc import Mapping
from dataclasses import fields as dataclass_fields
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python


def members_of(value: object) -> Mapping[Any, Any] | None:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | set | frozenset | deque):
        return dict(enumerate(value))
    if isinstance(value, BaseModel):
        return {name: value.__dict__[name] for name in type(value).model_fields} | (value.model_extra or {})
    if is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclass_fields(value)}
    return None


def plain(value: object) -> Any:
    """A value as the dicts, lists, text and numbers of its JSON."""
    return to_jsonable_python(value, by_alias=False, round_trip=True)


def plain_field(model: BaseModel, name: str, value: object) -> Any:
    """The JSON that one of a model's fields is stored as, if it holds this value."""
    changed = model.model_copy(update={name: value})
    data = changed.model_dump(mode="json", include={name}, by_alias=False, round_trip=True, warnings=False)
    return data.get(name)
