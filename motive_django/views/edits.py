"""Edits to the input of pages, each by its path in the context."""

from collections.abc import Mapping
from typing import Any

from motive_django.chart.definition import deep_copy
from motive_django.chart.fold.editing import MISSING

Path = tuple[str, ...]
Edits = dict[Path, Any]  # the new value of each input or row. MISSING removes a row.
Inputs = dict[str, dict[str, Any]]  # the input of each page, by the name of its field


def applied(inputs: Mapping[str, Any], edits: Edits) -> Inputs:
    result: Inputs = deep_copy(dict(inputs))
    for (*parents, key), value in edits.items():
        place: Any = result
        for parent in parents:
            if not isinstance(place.get(parent), dict):
                place[parent] = {}
            place = place[parent]
        if value is MISSING:
            place.pop(key, None)
        elif value != {} or not isinstance(place.get(key), dict):  # adding a row that is there changes nothing
            place[key] = deep_copy(value)
    return result


def at(inputs: Any, path: Path) -> Any:
    for key in path:
        inputs = inputs.get(key, MISSING) if isinstance(inputs, dict) else MISSING
    return inputs
