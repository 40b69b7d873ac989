"""The typed values of a chart: events, intents and the context."""

from copy import deepcopy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any, ClassVar
from uuid import UUID

from pydantic import BaseModel, ConfigDict


class LongNumber(float):
    """A JSON number with more digits than a float holds. Its `str`, from which a Decimal is made, has them all."""

    text: str

    def __str__(self) -> str:
        return self.text


SCALARS = frozenset({type(None), bool, int, float, str, bytes, Decimal, UUID, date, datetime, time, timedelta})


class Value(BaseModel):
    # Infinities are written as they are, so that the codec sees and refuses them; the default is null.
    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_by_name=True, ser_json_inf_nan="constants", hide_input_in_errors=True
    )


class Context(Value):
    """The data of an instance. Every field has a default."""


class Named(Value):
    """A value that is stored under its class name, or under the `name` that it declares."""

    stored_name: ClassVar[str]
    if not TYPE_CHECKING:  # hidden from mypy, so that a subclass may also have a field called "name"
        name: ClassVar[str]

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)

    @classmethod
    def __pydantic_init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        # Pydantic has moved the defaults of fields out of the class by now.
        cls.stored_name = name or vars(cls).get("name") or cls.__name__


class Event(Named):
    """Something that happened. Only trusted code fires it."""


class Command(Event):
    """An event that a person may fire."""


class Intent(Named):
    """Work for the outside world, done after the commit."""


class Timeout(Event):
    """The event of an `after` transition."""

    state: str


def as_event(given: Any) -> Any:
    """Check what the function of `raise_event`, `tell` or a spawn's `done` gave."""
    if not (given is None or isinstance(given, Event)):
        raise TypeError(f"The function must give an Event(...) or None, not {describe(given)}.")
    return given


def describe(given: object) -> str:
    return f"the class {given.__name__}" if isinstance(given, type) else type(given).__name__


def deep_copy(value: Any) -> Any:
    """A deep copy that shares whatever cannot be mutated, at a tenth of the cost of deepcopy."""
    kind = type(value)
    if kind is list:
        if SCALARS.issuperset(map(type, value)):
            return value.copy()
        return [item if type(item) in SCALARS else deep_copy(item) for item in value]
    if kind is dict:
        if SCALARS.issuperset(map(type, value.values())):
            return value.copy()
        return {key: item if type(item) in SCALARS else deep_copy(item) for key, item in value.items()}
    if kind in SCALARS:
        return value
    return deep_copy_model(value) if BaseModel in kind.__mro__ else deepcopy(value)


def deep_copy_model(model: Any) -> Any:
    """Even a frozen model is copied: cached_property and object.__setattr__ can still change it."""
    if model.__pydantic_private__ or model.__pydantic_extra__:
        return deepcopy(model)
    copy = model.__copy__()  # what copy() and model_copy() call
    fields = copy.__dict__
    for name, field in fields.items():
        if type(field) not in SCALARS:
            fields[name] = deep_copy(field)
    return copy
