"""A save that names one value inside a field conflicts only if someone else has changed that value."""

from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, model_validator

import motive_django as motive
from motive_django.chart import codec
from motive_django.chart.fold import editing
from tests.support.refusals import refused

pytestmark = pytest.mark.once


class Row(BaseModel):
    key: str = Field(default_factory=lambda: uuid4().hex)
    name: str = ""
    share: int = 0


class Range(BaseModel):
    low: int = 0
    high: int = 10

    @model_validator(mode="after")
    def in_order(self):
        if self.low > self.high:
            raise ValueError("The low end is above the high end.")
        return self


class Clamped(BaseModel):
    low: int = 0
    high: int = 10

    @model_validator(mode="after")
    def clamp(self):
        self.low = min(self.low, self.high)
        return self


class Sheet(motive.Context):
    range: Range = Range()
    ranges: dict[str, Range] = {}
    clamped: Clamped = Clamped()
    rows: dict[str, Row] = {}
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)] = 0
    lower: Annotated[dict, AfterValidator(lambda given: {key.lower(): given[key] for key in given})] = {}


def save(stored, fields, base):
    context = Sheet(**stored)
    merged, conflicts = editing.merged(context, fields, base)
    return conflicts or codec.plain(codec.replace(context, merged))


@pytest.mark.parametrize("base", [{"r1": {"name": ""}}, {}], ids=["a row that it saw", "a row that both add"])
def test_a_default_that_the_type_fills_in_is_no_edit(base):
    row = {"key": "k", "name": "P" if not base else "", "share": 50}
    saved = save({"rows": {"r1": row}}, {"rows": {"r1": {"name": "P"}}}, {"rows": base})
    assert saved["rows"] == {"r1": row | {"name": "P"}}


def test_a_base_is_not_converted_as_input_is():
    assert save({"cents": 1}, {"cents": 2}, {"cents": 100})["cents"] == 200
    assert save({"cents": 3}, {"cents": 2}, {"cents": 100}) == ["cents"]


def test_an_edit_under_a_key_that_a_validator_renames_is_not_lost():
    assert save({"lower": {"a": 1}}, {"lower": {"A": 2}}, {"lower": {}}) == ["lower.a"]


@pytest.mark.parametrize("name", ["range", "clamped"])
@pytest.mark.parametrize(("old", "new"), [(0, 50), (50, 5), (50, 60)])
def test_one_key_is_validated_beside_the_stored_keys_and_not_their_defaults(name, old, new):
    saved = save({name: {"low": old, "high": 100}}, {name: {"low": new}}, {name: {"low": old}})
    assert saved[name] == {"low": new, "high": 100}


def test_a_key_that_is_valid_beside_a_colleagues_change_is_saved():
    stored = {"ranges": {"a": {"low": 0, "high": 100}}}
    saved = save(stored, {"ranges": {"a": {"low": 50, "high": "10"}}}, {"ranges": {"a": {"low": 0, "high": "10"}}})
    assert saved["ranges"] == {"a": {"low": 50, "high": 100}}


@pytest.mark.parametrize(("low", "path"), [("many", "range.low"), (101, "range")])
def test_an_invalid_value_is_refused_as_such_and_conflicts_with_nothing(low, path):
    with refused("invalid-context") as refusal:
        save({"range": {"high": 100}}, {"range": {"low": low}}, {"range": {"low": 0}})
    assert list(refusal.value.errors) == [path]


def test_an_invalid_row_gives_no_conflict_in_another():
    stored = {"rows": {"r1": {"name": "P", "share": 50}}}
    with refused("invalid-context") as refusal:
        save(stored, {"rows": {"r1": {"name": "Q"}, "r2": {"share": "many"}}}, {"rows": {"r1": {"name": "P"}}})
    assert list(refusal.value.errors) == ["rows.r2.share"]


def test_only_the_key_that_both_changed_conflicts():
    stored = {"range": {"low": 20, "high": 100}}
    assert save(stored, {"range": {"low": 50}}, {"range": {"low": 0}}) == ["range.low"]
