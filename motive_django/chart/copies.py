"""Tells a value that an action has copied from one that it has computed, since only the latter is input.

Equality cannot tell: a context may hold 500 cents while an action computes 500 euros. So in the action's own copies of
the event and the context, each number, text and date in a field that has a validator is an object that exists nowhere
else. A value is a copy if it is made of those very objects.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from copy import copy, deepcopy
from dataclasses import dataclass, field, fields, is_dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import BaseModel

from motive_django.chart.definition.values import SCALARS, Event, deep_copy, deep_copy_model
from motive_django.chart.schemas import COLLECTIONS, layout, validator_of


class _Distinct:
    """Python shares one object among equal small integers, and among equal short texts, but not those of a subclass."""

    def __deepcopy__(self, memo: object) -> object:
        return self


class _DistinctInt(_Distinct, int): ...


class _DistinctStr(_Distinct, str): ...


_PLAIN_TYPES: dict[type, type] = {_DistinctInt: int, _DistinctStr: str}
_SCALARS = SCALARS.union(_PLAIN_TYPES)
_DICTS = (dict, OrderedDict, defaultdict)
# For these types, `copy` would give the same object.
_MAKERS: dict[type, Callable[[Any], Any]] = {
    int: _DistinctInt,
    str: _DistinctStr,
    float: lambda number: float(repr(number)),
    Decimal: lambda number: Decimal(str(number)),
    bytes: lambda data: bytes(bytearray(data)),
}


class _Part(NamedTuple):
    """A value that an action was given, or a member of one, with the validators that it has passed."""

    value: Any
    validators: list[object]


class Copies:
    """The copies of the event and the context that one action was given."""

    def __init__(self) -> None:
        self._records: list[tuple[type[BaseModel], dict[str, Any]]] = []  # the fields of each, as they were given

    def make(self, value: Any) -> Any:
        if BaseModel not in type(value).__mro__:
            return deep_copy(value)
        model, given = type(value), deep_copy_model(value)
        record = vars(given).copy()
        for name in layout(model).with_validators:
            vars(given)[name] = distinct = _with_leaves(record[name], _distinct)
            record[name] = copy_containers(distinct)  # the action may mutate its own
        # None, booleans and enums cannot be made distinct. If both hold one, it counts as the event's.
        place = 0 if Event in model.__mro__ else len(self._records)
        self._records.insert(place, (model, record))
        return given

    def mark(self, result: Any, validated_fields: Iterable[str]) -> Any:
        """What the action returned, in the form in which it is assigned."""
        if not (self._records and isinstance(result, Mapping)):
            return result
        marked = copy(result) if isinstance(result, dict) else dict(result)  # a page's result has its checks too
        for name, value in result.items():
            marked[name] = Assigned(value, self) if name in validated_fields else with_plain_types(value)
        return marked

    def has_passed(self, validators: list[object], value: Any) -> bool:
        """Whether this is a copy of a value that has passed all these validators."""
        identity = _identity(value)
        for index in self._indexes:
            is_found, passed = False, []
            for part in index.get(identity, ()):
                if part.value is value or part.value == value:
                    is_found = True
                    passed += part.validators
            if is_found:
                return passed == validators or all(validator in passed for validator in validators)
        return False

    @cached_property
    def _indexes(self) -> list[dict[object, list[_Part]]]:
        return [_parts_by_identity(model, record) for model, record in self._records]


@dataclass
class Assigned:
    """What an action gave for a field that has a validator. It can be assigned later, or in another fold."""

    value: Any
    copies: Copies = field(compare=False)


def with_plain_types(value: Any) -> Any:
    """A copy whose integers and texts are ordinary ones again."""
    return _with_leaves(value, _plain)


def copy_containers(value: Any) -> Any:
    """A deep copy that is still made of the same objects, and so is recognised wherever the value would be."""
    return _with_leaves(value, _shared_unless_mutable)


def _distinct(leaf: Any) -> Any:
    return _MAKERS.get(type(leaf), copy)(leaf)


def _plain(leaf: Any) -> Any:
    kind = _PLAIN_TYPES.get(type(leaf))
    return kind(leaf) if kind else leaf


def _shared_unless_mutable(leaf: Any) -> Any:
    return deepcopy(leaf) if leaf.__hash__ is None else leaf


def _with_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of the containers and models in a value, with `change` applied to everything else."""
    kind = type(value)
    if kind in _SCALARS:
        return change(value)
    if kind in _DICTS:
        changed = value.copy()
        changed.clear()
        changed.update({_with_leaves(key, change): _with_leaves(item, change) for key, item in value.items()})
        return changed
    if kind in COLLECTIONS:
        items = [change(item) if type(item) in _SCALARS else _with_leaves(item, change) for item in value]
        return deque(items, value.maxlen) if kind is deque else kind(items)
    names = _field_names(value)
    if names and isinstance(value, tuple):
        return kind._make(_with_leaves(item, change) for item in value)
    return _with_leaves_in_fields(value, names, change) if names else change(value)


def _with_leaves_in_fields(value: Any, names: Iterable[str], change: Callable[[Any], Any]) -> Any:
    changed = copy(value)
    for name in names:
        object.__setattr__(changed, name, _with_leaves(getattr(value, name), change))
    return changed


def _field_names(value: Any) -> list[str]:
    if isinstance(value, BaseModel):
        return [name for name in type(value).model_fields if name in vars(value)]
    if is_dataclass(type(value)):
        return [one.name for one in fields(value) if hasattr(value, one.name)]
    return list(getattr(value, "_fields", ())) if isinstance(value, tuple) else []


def _identity(value: Any) -> object:
    """Two values share it if they are made of the same objects. A mutable object of another type has only its type."""
    kind = type(value)
    if kind in _SCALARS:
        return id(value)
    if kind in _DICTS:
        return dict, frozenset(map(_identity, value.values()))
    if kind in COLLECTIONS:
        return kind, frozenset(map(_identity, value))
    if names := _field_names(value):
        return kind, tuple(_identity(getattr(value, name)) for name in names)
    return kind if value.__hash__ is None else id(value)


def _parts_by_identity(model: type[BaseModel], record: dict[str, Any]) -> dict[object, list[_Part]]:
    found = layout(model)
    # An event's other values count too: they show that a boolean or an enum is input, whatever the context holds.
    is_event = issubclass(model, Event)
    names = found.fields if is_event else found.with_validators
    index: dict[object, list[_Part]] = {}
    for name in names:
        for schema, value in found.validated_parts(found.fields[name], record[name]):
            validators = found.validators_in(schema) if validator_of(schema) else []
            if validators or is_event:
                index.setdefault(_identity(value), []).append(_Part(value, validators))
    return index
