"""The format of an export. Its records have the columns of the tables, so the two cannot drift apart."""

import json
from collections.abc import Callable
from datetime import UTC
from typing import Annotated, Any, Literal, NamedTuple

from django.db import models
from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field, create_model

from motive_django.fields import Convert, converted_keys, parse_call
from motive_django.models import (
    Assignment,
    DiaryEntry,
    EffectClaim,
    Failure,
    Instance,
    Message,
    OutboxIntent,
    StoredFile,
)
from motive_django.stores.sql.bulk import Row

FORMAT = "motive-export"
VERSION = 2  # version 1 has no names in its actors' keys
# Numbers mean nothing in another database, and an import works these times out from the messages.
LOCAL = ("pk", "number", "instance", "mail_due", "timer_due")


def _text(text: str) -> str:
    if "\0" in text:
        raise ValueError("text cannot hold a NUL character")
    return text


Text = Annotated[str, AfterValidator(_text)]
Moment = Annotated[AwareDatetime, AfterValidator(lambda moment: moment.astimezone(UTC))]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Sealed(Record):
    """Content that the store could not unseal. It travels as it was kept, for a store that has the key."""

    sealed: Text


class Table(NamedTuple):
    model: type[models.Model]
    sealed: str | None = None  # the column that the snapshot store seals
    envelope: str | None = None  # the column of JSON whose "context" it seals

    @property
    def fields(self) -> "list[models.Field[Any, Any]]":
        return [field for field in self.model._meta.fields if field.name not in LOCAL]

    def schema(self) -> Any:
        fields: dict[str, Any] = {}
        for field in self.fields:
            kind = _kind(field) | Sealed if field.name == self.sealed else _kind(field)
            fields[field.name] = (kind | None, None) if field.null else (kind, ...)
        return create_model(self.model.__name__, __base__=Record, **fields)

    def with_keys(self, row: Row, convert: Convert) -> Row:
        """The row with every actor's key in it converted."""
        return row | converted_keys(self.model, row, convert)

    def carry(self, row: Row, convert: Callable[[Any], Any]) -> Row:
        """The row with its sealed content converted: unsealed on the way out, sealed on the way in."""
        if self.sealed and row[self.sealed] is not None:
            return row | {self.sealed: convert(row[self.sealed])}
        # An intent's payload is the host's own, and may well have a field of the same name.
        if self.envelope and row.get("state", "") is not None and (inner := _opened(row[self.envelope])):
            return row | {self.envelope: json.dumps(inner | {"context": convert(inner["context"])})}
        return row


def _kind(field: "models.Field[Any, Any]") -> Any:
    if field.choices:
        return Literal[tuple(value for value, _ in field.flatchoices)]
    if isinstance(field, models.IntegerField):
        return Annotated[int, Field(ge=0, lt=2**63 if isinstance(field, models.BigIntegerField) else 2**31)]
    if isinstance(field, models.CharField):
        return Annotated[str, Field(max_length=field.max_length), AfterValidator(_text)]
    if isinstance(field, models.TextField):
        return Text
    return {models.BooleanField: bool, models.DateTimeField: Moment}[type(field)]


def _opened(envelope: str) -> dict[str, Any] | None:
    """None for what holds no context, such as a spent claim, or is damaged: that travels as it is."""
    inner = parse_call(envelope)
    return inner if inner.get("context") is not None else None


HEAD = Table(Instance, sealed="context")
CLAIMS = Table(EffectClaim, envelope="call")
FAILURES = Table(Failure, sealed="content")
# The tables that point at an instance, and that no store stands in front of.
PARTS = {
    "diary": Table(DiaryEntry, sealed="context"),
    "intents": Table(OutboxIntent, envelope="payload"),
    "messages": Table(Message),
    "assignments": Table(Assignment),
    "files": Table(StoredFile),
}
LISTS = PARTS | {"claims": CLAIMS, "failures": FAILURES}
SINGLES = {"instance": HEAD, "claim": CLAIMS, "failure": FAILURES}
_LISTS: dict[str, Any] = {name: (list[table.schema()], ...) for name, table in LISTS.items()}  # type: ignore[misc]

# Each kind of line, by the key that marks it.
LINES: dict[str, type[Record]] = {
    "instance": create_model("InstanceLine", __base__=Record, instance=(HEAD.schema(), ...), **_LISTS),
    "claim": create_model("ClaimLine", __base__=Record, claim=(CLAIMS.schema(), ...)),
    "failure": create_model("FailureLine", __base__=Record, failure=(FAILURES.schema(), ...)),
    "end": create_model("EndLine", __base__=Record, end=(int, ...)),
}


def with_keys(record: Row, convert: Convert) -> Row:
    """A line's record with every actor's key in it converted."""
    return {
        name: [LISTS[name].with_keys(row, convert) for row in part]
        if name in LISTS
        else SINGLES[name].with_keys(part, convert)
        for name, part in record.items()
    }
