"""A save that names one value inside a field conflicts only if someone else has changed that value."""

from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field

import motive_django as motive
from motive_django.chart import codec
from motive_django.chart.compiler import machine_of
from motive_django.chart.fold import editing

pytestmark = pytest.mark.once


class Row(BaseModel):
    key: str = Field(default_factory=lambda: uuid4().hex)
    name: str = ""
    share: int = 0


class Sheet(motive.Context):
    rows: dict[str, Row] = {}
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)] = 0
    lower: Annotated[dict, AfterValidator(lambda given: {key.lower(): given[key] for key in given})] = {}


def save(stored, fields, base):
    class Editing(motive.Chart[Sheet]):
        name = "merging"

        class Open(motive.State):
            editable = ["rows", "cents", "lower"]

    context = Sheet(**stored)
    merged, conflicts = editing.merged(machine_of(Editing), context, fields, base)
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
