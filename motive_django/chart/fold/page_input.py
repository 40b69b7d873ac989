"""The input that a caller gives for pages, before it reaches the context."""

from collections.abc import Mapping
from typing import Any

from motive_django.chart.compiler import Machine
from motive_django.chart.definition.pages import BasePage, OnceInput


def to_store(machine: Machine, fields: Mapping[str, Any]) -> Mapping[str, Any]:
    """Under today's names, and without the values of `once` fields."""
    fields = machine.with_new_names(fields)
    for page in machine.once_pages:
        if isinstance(typed := fields.get(page.field), dict):
            kept = {name: value for name, value in typed.items() if name not in page.once_names}
            fields = {**fields, page.field: kept}
    return fields


def for_once_fields(machine: Machine, fields: Mapping[str, Any]) -> dict[BasePage, OnceInput]:
    return {
        page: OnceInput({name: value for name, value in typed.items() if name in page.once_names})
        for page in machine.once_pages
        if isinstance(typed := fields.get(page.field), dict)
    }
