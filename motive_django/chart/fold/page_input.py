"""The input that a caller gives for pages, before it reaches the context."""

from collections.abc import Mapping
from typing import Any

from motive_django.chart.compiler import Machine
from motive_django.chart.definition.pages import BasePage, OnceInput
from motive_django.chart.definition.values import LongNumber


def to_store(machine: Machine, fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """Under today's names, with all the digits of its numbers, and without the values of `once` fields."""
    fields = machine.with_new_names(fields)
    for page in machine.pages:
        if page.field in fields:
            fields = {**fields, page.field: _with_all_digits(fields[page.field], depth=2 if page.is_formset else 1)}
    for page in machine.once_pages:
        if isinstance(typed := fields.get(page.field), dict):
            kept = {name: value for name, value in typed.items() if name not in page.once_names}
            fields = {**fields, page.field: kept}
    return fields


def _with_all_digits(typed: Any, depth: int) -> Any:
    """An input that a float would round is stored as text, as a browser posts it."""
    if depth and type(typed) is dict:
        return {name: _with_all_digits(value, depth - 1) for name, value in typed.items()}
    return typed.text if isinstance(typed, LongNumber) else typed


def for_once_fields(machine: Machine, fields: Mapping[str, Any]) -> dict[BasePage, OnceInput]:
    return {
        page: OnceInput({name: value for name, value in typed.items() if name in page.once_names})
        for page in machine.once_pages
        if isinstance(typed := fields.get(page.field), dict)
    }
