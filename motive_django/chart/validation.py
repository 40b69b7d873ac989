"""Changes some fields of a model without validating the others again.

A validator may convert its input: one that turns euros into cents would multiply a stored price by 100 at every save.
So the fields that do not change skip their validators. So does a value that an action copies from the event or the
context, if it has already passed the same validator there. Such a copy is recognised by its identity.
"""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from pydantic import BaseModel
from pydantic_core import SchemaValidator, core_schema

from motive_django.chart.definition import deep_copy
from motive_django.chart.definition.values import SCALARS, DistinctInt
from motive_django.chart.schemas import CLASSES, VALIDATED, Schema, layout, map_children, validator_id, without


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


def with_own_integers(value: Any) -> Any:
    """A copy whose integers are new objects, so that one that an action computes is not taken for a copy."""
    if type(value) is int:
        return DistinctInt(value)
    if type(value) in (list, tuple):
        return type(value)(map(with_own_integers, value))
    if type(value) is dict:
        return {key: with_own_integers(item) for key, item in value.items()}
    if isinstance(value, BaseModel):
        value = value.model_copy()
        vars(value).update(with_own_integers(vars(value)))
    return value


def validate_changes(value: BaseModel, fields: Mapping[str, Any], sources: Iterable[BaseModel | None]) -> Any:
    """A copy with these fields. The model's own validators run once, on all of it."""
    found = layout(type(value))
    given = {name: Validated(value, name) for name in found.converted} | dict(fields)
    kept = {name: field for name, field in given.items() if isinstance(field, Validated)}
    # A model's "before" validator expects input, so it gets the kept fields as they would be stored.
    inputs = {name: _as_input(field) if found.reads_input else field.value for name, field in kept.items()}
    data = {name: value.__dict__[name] for name in found.fields} | (value.model_extra or {}) | given | inputs
    previous = _change.set(_Change(kept, inputs, sources))
    try:
        # Validators may change their input, and a caller may try the same input again.
        return _validator(type(value)).validate_python(deep_copy(data) if found.reads_input else data, by_name=True)
    finally:
        _change.reset(previous)


@dataclass
class _Change:
    """What the validation in progress may skip."""

    kept: Mapping[str, Validated]
    inputs: Mapping[str, Any]  # what the validator is given for each kept field
    sources: Iterable[BaseModel | None]

    @cached_property
    def parts(self) -> list[dict[object, list[tuple[object, Any]]]]:
        return [_parts_by_identity(source) for source in self.sources if source is not None]

    def has_passed(self, validator: object, value: Any) -> bool:
        """Whether the first source that holds this value got it from this validator."""
        for index in self.parts:
            if passed := [one for one, part in index.get(_identity(value), ()) if part is value or part == value]:
                return validator in passed
        return False


_change: ContextVar[_Change] = ContextVar("change")


def _parts_by_identity(source: BaseModel) -> dict[object, list[tuple[object, Any]]]:
    found, index = layout(type(source)), dict[object, list[tuple[object, Any]]]()
    for validator, part in found.validated_parts(found.layers[-1], source):
        index.setdefault(_identity(part), []).append((validator, part))
    return index


def _identity(value: Any) -> object:
    # An action is given copies, which share only their immutable values with the originals.
    return id(value) if type(value) in SCALARS else type(value)


def _as_input(field: Validated) -> Any:
    return field.source.model_dump(include={field.name}, by_alias=False, round_trip=True, warnings=False)[field.name]


@cache
def _validator(model: type[BaseModel]) -> SchemaValidator:
    found = layout(model)
    kept = {name: _skipping_kept(name, _skipping_copies(found.fields[name])) for name in found.converted}
    return found.validator(found.fields | kept, _skipping_copies)


def _skipping_kept(name: str, schema: Schema) -> Schema:
    # A default has to stay outermost, for a "before" validator that leaves the field out.
    if schema["type"] in ("model-field", "default"):
        return schema | {"schema": _skipping_kept(name, schema["schema"])}

    def must_be_kept(value: Any) -> bool:
        inputs = _change.get().inputs
        return name in inputs and (value is inputs[name] or value == inputs[name])

    return _skipping(schema, must_be_kept, lambda value: _change.get().kept[name].value)


def _skipping_copies(schema: Schema) -> Schema:
    if schema["type"] in CLASSES:  # pydantic takes an instance as it is
        return schema
    changed, validator = map_children(schema, _skipping_copies), validator_id(schema)
    if not validator:
        return changed
    return _skipping(changed, lambda value: _change.get().has_passed(validator, value), lambda value: value)


def _skipping(schema: Schema, skips: Callable[[Any], bool], give: Callable[[Any], Any]) -> Schema:
    """A schema that returns `give(value)`, with no validation, for each value that it `skips`."""
    # A wrap validator would be simpler, but before pydantic 2.14 it forgets `by_name`.
    choices: Any = {"skipped": core_schema.no_info_plain_validator_function(give), VALIDATED: without(schema, "ref")}
    union = core_schema.tagged_union_schema(
        choices, lambda value: "skipped" if skips(value) else VALIDATED, ref=schema.get("ref")
    )
    return dict(union)
