"""Reads a pydantic model's core schema, and builds validators from changed copies of it.

Pydantic has no option to skip one check, but two jobs need that. A stored event must still be readable after its
FutureDatetime has passed, and `validation.py` must not convert a value twice. The compiler also asks here which
fields contain a certain type. A model's own schema and validator are never changed.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from itertools import product
from typing import Any

from pydantic import BaseModel
from pydantic_core import SchemaValidator, core_schema

Schema = dict[str, Any]
CLASSES = ("model", "dataclass")
COLLECTIONS = (list, tuple, set, frozenset, deque)
_SIMPLE_TYPES = ("bool", "int", "float", "str", "decimal", "date", "datetime")
_SCALAR_PARTS = ("model-field", "default", "nullable", *_SIMPLE_TYPES)
VALIDATED = "<input>"  # what `validation.py` adds to the location of an error, and the codec takes out


class Layout:
    """Where a model's fields and its own validators are in its core schema."""

    def __init__(self, model: type[BaseModel]) -> None:
        self.validate = model.__pydantic_validator__.validate_python
        whole: Schema = dict(model.__pydantic_core_schema__)
        self.definitions: dict[str, Schema] = {part["ref"]: part for part in whole.get("definitions", ())}
        self._validators: dict[int, list[object]] = {}
        # From the outside in: the model's validators, the model, its "before" validators and its fields.
        self.layers = [self.resolve(whole["schema"] if whole["type"] == "definitions" else whole)]
        while "fields" not in self.layers[-1] and "schema" in self.layers[-1]:
            self.layers.append(self.resolve(self.layers[-1]["schema"]))
        self.fields: dict[str, Schema] = self.layers[-1].get("fields", {})
        self.config = next((layer["config"] for layer in self.layers if "config" in layer), None)
        self.reads_input = any(layer["type"] in ("function-before", "function-wrap") for layer in self.layers)
        self.with_validators = self.fields_with(validator_of)
        # The fields with a validator of their own that is given the other fields.
        self.seeing_others = frozenset(self.fields_with(_sees_other_fields))
        sees_others = self.fields if self.reads_input else self.seeing_others
        # The fields whose validators give the same result whatever the other fields hold.
        self.independent = frozenset(self.with_validators).difference(sees_others)
        # The fields whose value may differ from their input, so that validating it again could change it.
        self.converted = frozenset(self.fields if self.reads_input else self.fields_with(_may_convert))
        # The fields in which a key can be valid, or have its meaning, only together with the keys beside it.
        self.structured = self.converted | set(self.fields_with(lambda part: part["type"] in (*CLASSES, "typed-dict")))
        # Whether validating the fields again gives an equal model that shares nothing mutable, and runs no user code.
        self.only_scalars = (
            len(self.layers) == 2
            and not (self.converted or self.layers[0].get("post_init") or self.layers[0].get("custom_init"))
            and model.model_config.get("extra") == "forbid"
            and not self.fields_with(lambda part: part["type"] not in _SCALAR_PARTS)
        )

    def resolve(self, schema: Schema) -> Schema:
        return self.definitions[schema["schema_ref"]] if schema["type"] == "definition-ref" else schema

    def fields_with(self, test: Callable[[Schema], object]) -> list[str]:
        """The fields that have a part, at any depth, which passes the test."""
        return [name for name, field in self.fields.items() if any(map(test, self._parts(field, set())))]

    def validators_in(self, schema: Schema) -> list[object]:
        """A schema's own validator, and all those inside it."""
        if id(schema) not in self._validators:  # the model keeps its schemas, and so their ids, alive
            self._validators[id(schema)] = list(filter(None, map(validator_of, self._parts(schema, set()))))
        return self._validators[id(schema)]

    def validated_parts(self, schema: Schema, value: Any) -> Iterator[tuple[Schema, Any]]:
        """A value and everything in it, each paired with a schema that it has passed."""
        schema = self.resolve(schema)
        yield schema, value
        for child, member in _members_with_schemas(schema, value):
            yield from self.validated_parts(child, member)

    def validator(self, fields: Mapping[str, Schema], rewrite: Callable[[Schema], Schema]) -> SchemaValidator:
        """The model's validator with other fields. `rewrite` changes the definitions that they refer to."""
        schema = self.layers[-1] | {"fields": fields}
        for layer in reversed(self.layers[:-1]):
            schema = _rebuilt(without(layer, "ref") | {"schema": schema})
        definitions: Any = [rewrite(definition) for definition in self.definitions.values()]
        return SchemaValidator(core_schema.definitions_schema(schema, definitions), self.config)

    def _parts(self, schema: Schema, seen: set[int]) -> Iterator[Schema]:
        schema = self.resolve(schema)
        if id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            for child in _children(schema):
                yield from self._parts(child, seen)


layout: Callable[[type[BaseModel]], Layout] = cache(Layout)


def validator_of(schema: Schema) -> object:
    """A schema's own validator, which is the same in whichever model it is used. None if it has none."""
    if schema["type"] == "json":
        return "json"
    if not schema["type"].startswith("function-"):
        return None
    function = schema["function"]["function"]
    return getattr(function, "__func__", function)


def reads_clock(schema: Schema) -> bool:
    return "now_op" in schema


@cache
def without_clock(model: type[BaseModel]) -> Any:
    """The model's validator, without the checks of types such as FutureDatetime."""

    def rewrite(schema: Schema) -> Schema:
        return _rebuilt(without(map_children(schema, rewrite), "now_op"))

    found = layout(model)
    if not found.fields_with(reads_clock):
        return model.__pydantic_validator__
    return found.validator({name: rewrite(field) for name, field in found.fields.items()}, rewrite)


def without(schema: Schema, *keys: str) -> Schema:
    return {key: part for key, part in schema.items() if key not in keys}


def map_children(schema: Schema, change: Callable[[Schema], Any]) -> Schema:
    """A copy of a schema, with `change` applied to each schema directly inside it."""

    def apply(part: Any) -> Any:
        if isinstance(part, list | tuple):
            return type(part)(map(apply, part))
        if not isinstance(part, dict):
            return part
        is_schema = isinstance(part.get("type"), str)
        return change(part) if is_schema else {key: apply(part[key]) for key in part}

    nested = (key for key in schema if key.endswith("schema") or key in ("fields", "choices", "steps"))
    return schema | {key: apply(schema[key]) for key in nested if key != "json_schema_input_schema"}


def _children(schema: Schema) -> list[Schema]:
    found: list[Schema] = []
    map_children(schema, found.append)
    return found


def _members_with_schemas(schema: Schema, value: Any) -> Iterable[tuple[Schema, Any]]:
    """Each schema directly inside this one, with a part of the value that it applies to."""
    if schema["type"] in _SIMPLE_TYPES:
        return ()
    # Older releases of pydantic describe a named tuple by its arguments.
    fields = schema["arguments_schema"] if schema["type"] == "arguments" else schema.get("fields")
    if fields is not None and schema["type"] != "dataclass":
        named = fields if isinstance(fields, dict) else {field["name"]: field for field in fields}
        return [] if value is None else [(field["schema"], _member(value, name)) for name, field in named.items()]
    if "keys_schema" in schema or "values_schema" in schema:
        sides = {"keys_schema": value, "values_schema": value.values()} if isinstance(value, dict) else {}
        return [(schema[side], item) for side, items in sides.items() if side in schema for item in items]
    if "items_schema" not in schema:
        return [(child, value) for child in _children(schema)]
    items = value if isinstance(value, COLLECTIONS) else ()
    if schema["type"] == "tuple" and "variadic_item_index" not in schema:
        return zip(_children(schema), items, strict=False)
    return product(_children(schema), items)


def _member(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else getattr(value, name, None)


def _sees_other_fields(schema: Schema) -> bool:
    return bool(validator_of(schema)) and schema.get("function", {}).get("type") == "with-info"


def _may_convert(schema: Schema) -> bool:
    return bool(validator_of(schema)) or "serialization" in schema or schema["type"] == "bytes"


class _Fields:
    """A plain object that pydantic-core fills instead of a model."""

    __slots__ = ("__dict__", "__pydantic_extra__", "__pydantic_fields_set__", "__pydantic_private__")


def _rebuilt(schema: Schema) -> Schema:
    """Make a changed schema count. Pydantic would reuse the validator of its class, so it gets another class."""
    if schema["type"] not in CLASSES:
        return schema
    kind = schema["cls"]
    inner = without(schema, "ref", "generic_origin", "custom_init")
    if schema["type"] == "model":
        inner.pop("post_init", None)  # model_construct calls it
        inner["cls"], finish = _Fields, partial(_as_model, kind)
    else:
        inner["cls"], finish = type(kind.__name__, (kind,), {"__slots__": ()}), partial(_as_dataclass, kind)
    return dict(core_schema.no_info_after_validator_function(finish, inner, ref=schema.get("ref")))


def _as_model(model: type[BaseModel], filled: Any) -> Any:
    extra = getattr(filled, "__pydantic_extra__", None) or {}
    return model.model_construct(_fields_set=filled.__pydantic_fields_set__, **extra | vars(filled))


def _as_dataclass(kind: type, filled: Any) -> Any:
    object.__setattr__(filled, "__class__", kind)
    return filled
