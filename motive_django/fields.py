"""The model fields that hold a ref or an actor's key, and the conversion of those keys in fixtures."""

import json
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any, Generic, TypeVar

from django.db import models

from motive_django import natural_keys
from motive_django.chart.definition import Ref

Convert = Callable[[str], str]
Written = TypeVar("Written", contravariant=True)
Read = TypeVar("Read", covariant=True)

# While `loaddata` runs, the rows that it has saved. Their users may come later in the fixture.
loaded_rows: ContextVar[list[models.Model] | None] = ContextVar("loaded_rows", default=None)


class PlainColumn(models.TextField, Generic[Written, Read]):
    def deconstruct(self) -> Any:
        # Migrations see a TextField. For a new class they would copy the whole table on SQLite.
        name, _, args, kwargs = super().deconstruct()
        return name, "django.db.models.TextField", args, kwargs


class RefField(PlainColumn[Written, Read]):
    def from_db_value(self, value: str | None, *args: object) -> Ref | None:
        return None if value is None else Ref(value)


class ActorField(PlainColumn[Written, Read]):
    """An actor's key. Django's serializers write it with the natural key of its user or group."""

    def converted(self, row: Mapping[str, Any], convert: Convert) -> str:
        return convert(row[self.attname])

    def value_to_string(self, obj: Any) -> str:
        # For a part of a composite primary key, the XML serializer passes an object that is no model.
        using = obj._state.db if isinstance(obj, models.Model) else None
        row = vars(obj) | {self.attname: self.value_from_object(obj)}
        return self.converted(row, partial(natural_keys.add_name, using=using))


class CallField(ActorField[Written, Read]):
    """The JSON of a claim's call or an activity's payload. It has an actor's key under "actor"."""

    def converted(self, row: Mapping[str, Any], convert: Convert) -> str:
        text: str = row[self.attname]
        # An intent has no state. Its payload is the project's own, and may have a field of the same name.
        call = {} if row.get("state", "") is None else parse_call(text)
        if not isinstance(key := call.get("actor"), str) or (new := convert(key)) == key:
            return text
        return json.dumps(call | {"actor": new})


def parse_call(text: str) -> dict[str, Any]:
    """Parse the JSON of a CallField. Blank or damaged text gives an empty dict."""
    try:
        call = json.loads(text)
    except ValueError:
        return {}
    return call if isinstance(call, dict) else {}


def converted_keys(model: type[models.Model], row: Mapping[str, Any], convert: Convert) -> dict[str, str]:
    """The columns of a row that change when each actor's key in it is converted."""
    fields = [field for field in model._meta.fields if isinstance(field, ActorField)]
    return {field.attname: new for field in fields if (new := field.converted(row, convert)) != row[field.attname]}


def resolve_loaded(instance: models.Model, raw: bool, using: str, **kwargs: object) -> None:
    """Resolve a fixture's keys on pre_save, since `to_python` is not called for parts of a composite primary key."""
    if not raw:
        return
    if (rows := loaded_rows.get()) is not None:
        rows.append(instance)
    else:
        row = vars(instance)
        row.update(converted_keys(type(instance), row, partial(natural_keys.resolve, using=using)))
