"""Validating some fields of a value, without running a validator on what it has already given."""

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from functools import cache, cached_property, partial
from typing import Any

from pydantic import BaseModel
from pydantic_core import SchemaValidator

from motive_django.chart.definition.values import ATOMS, OwnInt, deep_copy
from motive_django.chart.schemas import CLASSES, Schema, converter, layout, map_children, unless


class Validated:
    """A field of a model, given where input is expected. It is taken as it is."""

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
    """A copy in which no integer is the same object as one that an action might compute."""
    if type(value) is int:
        return OwnInt(value)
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
    shown = {name: _as_input(field) if found.reads_input else field.value for name, field in kept.items()}
    data = {name: value.__dict__[name] for name in found.fields} | (value.model_extra or {}) | given | shown
    token = _change.set(_Change(kept, shown, sources))
    try:
        # Validators may change their input, and a caller may try the same input again.
        return _validator(type(value)).validate_python(deep_copy(data) if found.reads_input else data, by_name=True)
    finally:
        _change.reset(token)


class _Change:
    """What the validation in progress takes as validated already."""

    def __init__(
        self, kept: Mapping[str, Validated], shown: Mapping[str, Any], sources: Iterable[BaseModel | None]
    ) -> None:
        self.kept, self.shown, self.sources = kept, shown, sources

    @cached_property
    def parts(self) -> list[dict[object, list[tuple[object, Any]]]]:
        """For each source, everything in it with its validator, by `_identity`."""
        indexes = []
        for source in self.sources:
            if source is not None:
                found, index = layout(type(source)), dict[object, list[tuple[object, Any]]]()
                for validator, part in found.validated_parts(found.layers[-1], source):
                    index.setdefault(_identity(part), []).append((validator, part))
                indexes.append(index)
        return indexes

    def has_passed(self, validator: object, value: Any) -> bool:
        """Whether the first source that holds this value got it from this validator."""
        for index in self.parts:
            if passed := [one for one, part in index.get(_identity(value), ()) if part is value or part == value]:
                return validator in passed
        return False


_change: ContextVar[_Change] = ContextVar("change")


def _identity(value: Any) -> object:
    # An action is given copies, which share only their atoms with the originals.
    return id(value) if type(value) in ATOMS else type(value)


def _as_input(field: Validated) -> Any:
    return field.source.model_dump(include={field.name}, by_alias=False, round_trip=True, warnings=False)[field.name]


@cache
def _validator(model: type[BaseModel]) -> SchemaValidator:
    found = layout(model)
    fields = dict(found.fields)
    for name in found.converted:
        schema = _skipping_copies(fields[name]["schema"])
        keep = partial(unless, skips=partial(_is_kept, name), give=partial(_kept, name))
        # A default has to stay outermost, for a "before" validator that leaves the field out.
        schema = schema | {"schema": keep(schema["schema"])} if schema["type"] == "default" else keep(schema)
        fields[name] = fields[name] | {"schema": schema}
    return found.validator(fields, _skipping_copies)


def _skipping_copies(schema: Schema) -> Schema:
    if schema["type"] in CLASSES:  # pydantic takes an instance as it is
        return schema
    changed, validator = map_children(schema, _skipping_copies), converter(schema)
    if not validator:
        return changed
    return unless(changed, lambda value: _change.get().has_passed(validator, value), lambda value: value)


def _is_kept(name: str, value: Any) -> bool:
    shown = _change.get().shown
    return name in shown and (value is shown[name] or value == shown[name])


def _kept(name: str, value: Any) -> Any:
    return _change.get().kept[name].value
