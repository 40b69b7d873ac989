"""Changes some fields of a model without validating the others again.

A validator may convert its input: one that turns euros into cents would multiply a stored price by 100 at every save.
So the fields that do not change skip their validators. So does a value that an action copies from the event or the
context, if it has already passed the same validator there. `copies.py` recognises such a value.
"""

from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import SchemaValidator, core_schema, from_json

from motive_django.chart.copies import Assigned, Copies, copy_containers, with_plain_types
from motive_django.chart.definition import deep_copy
from motive_django.chart.schemas import CLASSES, VALIDATED, Layout, Schema, layout, map_children, validator_of, without


class Validated:
    """Stands for a field of a model where input is expected. Its value is used without validation."""

    def __init__(self, source: BaseModel, name: str) -> None:
        self.source, self.name, self.value = source, name, source.__dict__[name]

    def __deepcopy__(self, memo: object) -> "Validated":
        return self


def fields_of(value: BaseModel) -> dict[str, Any]:
    """The fields that a model was given, in a form that can be assigned to another."""
    converted = layout(type(value)).converted
    names = [name for name in type(value).model_fields if name in value.model_fields_set]
    return {name: Validated(value, name) if name in converted else value.__dict__[name] for name in names}


def validate_changes(value: BaseModel, fields: Mapping[str, Any]) -> Any:
    """A copy with these fields. The model's own validators run once, on all of it."""
    found = layout(type(value))
    given = {name: Validated(value, name) for name in found.converted} | dict(fields)
    data = {name: value.__dict__[name] for name in found.fields} | (value.model_extra or {}) | given
    kept, assigned = {}, {}
    for name, field in given.items():
        if isinstance(field, Validated):
            # A model's "before" validator expects input, so it gets the kept fields as they would be stored.
            data[name] = _as_input(field) if found.reads_input else field.value
            kept[name] = _Kept(data[name], field.value)
        elif isinstance(field, Assigned):
            data[name], assigned[name] = field.value, field.copies
    if found.reads_input:
        # It may change its input, and a caller may try the same input again.
        data = {name: copy_containers(one) if name in assigned else deep_copy(one) for name, one in data.items()}
    changed = _validate(_validator(type(value)).validate_python, data, _Skipped(kept, set(assigned.values())))
    vars(changed).update({name: with_plain_types(getattr(changed, name)) for name in assigned})
    return changed


def read_changes(text: str, old: BaseModel, old_text: str, unchanged: Collection[str]) -> Any:
    """Read a context that replaces `old`. An unchanged field skips its validators if its JSON is also as it was."""
    old_json = from_json(old_text)
    kept = {name: _Kept(old_json[name], old.__dict__[name]) for name in unchanged if name in old_json}
    return _validate(_validator(type(old)).validate_json, text, _Skipped(kept, ()))


class _Kept(NamedTuple):
    """A field that takes this value, with no validation, if it is given this input."""

    input: Any
    value: Any


class _Skipped(NamedTuple):
    """What the validation in progress may skip."""

    kept: Mapping[str, _Kept]
    copies: Collection[Copies]


_skipped: ContextVar[_Skipped] = ContextVar("skipped")


def _validate(validate: Callable[..., Any], data: object, skipped: _Skipped) -> Any:
    previous = _skipped.set(skipped)
    try:
        return validate(data, by_name=True)
    finally:
        _skipped.reset(previous)


def _as_input(field: Validated) -> Any:
    return field.source.model_dump(include={field.name}, by_alias=False, round_trip=True, warnings=False)[field.name]


@cache
def _validator(model: type[BaseModel]) -> SchemaValidator:
    found = layout(model)
    skipping_copies = partial(_skipping_copies, found)
    converted = {name: _skipping_kept(name, skipping_copies(found.fields[name])) for name in found.converted}
    return found.validator(found.fields | converted, skipping_copies)


def _skipping_kept(name: str, schema: Schema) -> Schema:
    # A default has to stay outermost, for a "before" validator that leaves the field out.
    if schema["type"] in ("model-field", "default"):
        return schema | {"schema": _skipping_kept(name, schema["schema"])}

    def is_kept(value: Any) -> bool:
        kept = _skipped.get().kept.get(name)
        return kept is not None and (value is kept.input or value == kept.input)

    return _skipping(schema, is_kept, lambda value: _skipped.get().kept[name].value)


def _skipping_copies(found: Layout, schema: Schema) -> Schema:
    if schema["type"] in CLASSES:  # pydantic takes an instance as it is
        return schema
    changed = map_children(schema, partial(_skipping_copies, found))
    if not validator_of(schema):
        return changed
    validators = found.validators_in(schema)  # skipping this one skips those inside it too

    def is_copy(value: Any) -> bool:
        return any(copies.has_passed(validators, value) for copies in _skipped.get().copies)

    return _skipping(changed, is_copy, with_plain_types)


def _skipping(schema: Schema, skips: Callable[[Any], bool], give: Callable[[Any], Any]) -> Schema:
    """A schema that returns `give(value)`, with no validation, for each value that it `skips`."""
    # A wrap validator would be simpler, but before pydantic 2.14 it forgets `by_name`.
    choices: Any = {"skipped": core_schema.no_info_plain_validator_function(give), VALIDATED: without(schema, "ref")}
    union = core_schema.tagged_union_schema(
        choices, lambda value: "skipped" if skips(value) else VALIDATED, ref=schema.get("ref")
    )
    return dict(union)
