"""Which fields of a context a caller really changes."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from motive_django.chart import codec
from motive_django.chart.errors import Refused, suggest
from motive_django.chart.files import file_fields
from motive_django.chart.machine import Machine
from motive_django.chart.merge import MISSING, alike, from_browser, may_round, merge
from motive_django.chart.run import reserved
from motive_django.chart.schemas import layout
from motive_django.chart.validation import Validated
from motive_django.chart.values import detach

JSON_TYPES = (str, int, float, bool, list, dict)


def check_names(machine: Machine, *given: Mapping[str, Any]) -> None:
    """Refuse hidden fields before any comparison, so that no answer confirms a guess at their values."""
    names = {name for fields in given for name in fields}
    if hidden := names & machine.hidden:
        raise reserved(hidden)
    known = machine.context.model_fields.keys() - machine.hidden
    if unknown := sorted(map(str, names - known))[: codec.MAX_ERRORS]:
        errors = {name[:100]: f"There is no such field.{suggest(name, known)}" for name in unknown}
        raise Refused("invalid-context", errors=errors)


def changes(machine: Machine, context: Any, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that differ from the context's once both are typed. They are still input, to be validated."""
    held = context.__dict__
    given = {
        name: _as_meant(context, name, value) for name, value in fields.items() if not _is_held(context, name, value)
    }
    typed = _typed(context, given)
    changed = {name: value for name, value in given.items() if not codec.same(typed[name], held[name])}
    if forged := changed.keys() & file_fields(machine.context).keys():
        raise reserved(forged)  # only `attach` and `detach` write these
    return changed


def merged(
    machine: Machine, context: Any, fields: Mapping[str, Any], base: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The fields with others' changes since `base` merged in, and the paths that both sides changed."""
    result = dict(fields)
    conflicts: list[codec.Path] = []
    stale = [name for name in fields if name not in base or not _is_held(context, name, base[name])]
    seen = _typed(context, {name: _unmasked(context, name, base[name]) for name in stale if name in base})
    typed = _typed(context, {name: _unmasked(context, name, fields[name]) for name in stale})
    for name in stale:
        before, mine, theirs = seen.get(name, MISSING), typed[name], context.__dict__[name]
        # Compared while typed: as JSON, equal sets may differ in order, and equal decimals in their zeros.
        if codec.same(mine, before) or codec.same(mine, theirs):
            result[name] = Validated(context, name)
        elif not codec.same(before, theirs):
            result[name] = _merged_field(context, name, before, mine, conflicts, fields[name])
    return result, [codec.dotted(path) for path in conflicts[: codec.MAX_ERRORS]]


def _merged_field(context: Any, name: str, before: Any, mine: Any, conflicts: list[codec.Path], given: Any) -> Any:
    sides = (before, mine, context.__dict__[name])
    try:
        old, new, other = (side if side is MISSING else codec.plain_field(context, name, side) for side in sides)
    except ValueError:  # a side is invalid and cannot be written, so it merges as one value
        conflicts.append((name,))
        return given
    outcome = merge(old, new, other, (name,), conflicts)
    if alike(outcome, other):
        return Validated(context, name)
    return given if alike(outcome, new) else outcome


def _is_held(context: Any, name: str, value: Any) -> bool:
    """Whether this is the field's own value, given back."""
    if isinstance(value, Validated):
        return codec.same(value.value, context.__dict__[name])
    if not codec.same(value, context.__dict__[name]):
        return False
    if name not in layout(type(context)).converted or type(value) not in JSON_TYPES:
        return True
    # For a field that holds cents, a client's 100 is new input, though the field holds 100.
    with suppress(ValueError):
        return not alike(value, codec.plain(value))
    return True


def _as_meant(context: Any, name: str, value: Any) -> Any:
    """Put back what a client was not given as it is: secrets, and integers that a browser would round."""
    held = context.__dict__[name]
    with suppress(ValueError):  # of a type that only its model can write
        stored = codec.plain_field(context, name, held) if name in layout(type(context)).converted else held
        if may_round(stored):
            value = from_browser(value, codec.plain(stored))
    return _unmasked(context, name, value)


def _unmasked(context: Any, name: str, value: Any) -> Any:
    return codec.unmasked(value, context.__dict__[name]) if name in layout(type(context)).converted else value


def _typed(context: Any, fields: dict[str, Any]) -> dict[str, Any]:
    """The values that these fields would have. Invalid ones stay as they came."""
    converted = layout(type(context)).converted
    # What is invalid is refused when it is applied, after the refusals that rank higher.
    with suppress(Exception):
        # A validator may change its input, which is still needed.
        copies = {name: detach(value) if name in converted else value for name, value in fields.items()}
        typed = codec.replace(context, copies).__dict__ if fields else {}
        return {name: typed[name] for name in fields}
    if len(fields) > 1:
        return {name: _typed(context, {name: value})[name] for name, value in fields.items()}
    return {name: value.value if isinstance(value, Validated) else value for name, value in fields.items()}
