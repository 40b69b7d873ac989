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
    """The fields that differ from the context's once both are typed. Invalid ones are kept as they came."""
    held = context.__dict__
    differing = {name: value for name, value in fields.items() if not codec.same(value, held[name])}
    for name, value in differing.items():
        with suppress(ValueError):  # of a type that only its model can write
            if may_round(held[name]):
                differing[name] = from_browser(value, codec.plain(held[name]))
    typed = _typed(machine, context, differing)
    changed = {name: value for name, value in typed.items() if not codec.same(value, held[name])}
    if forged := changed.keys() & file_fields(machine.context).keys():
        raise reserved(forged)  # only `attach` and `detach` write these
    return changed


def merged(
    machine: Machine, context: Any, fields: Mapping[str, Any], base: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The fields with others' changes since `base` merged in, and the paths that both sides changed."""

    def typed(name: str, value: Any) -> Any:
        return _typed(machine, context, {name: value})[name]

    result = dict(fields)
    conflicts: list[codec.Path] = []
    for name, given in fields.items():
        theirs = context.__dict__[name]
        if name in base and codec.same(base[name], theirs):
            continue
        before, mine = typed(name, base[name]) if name in base else MISSING, typed(name, given)
        # Compared while typed: as JSON, equal sets may differ in order, and equal decimals in their zeros.
        if codec.same(mine, before) or codec.same(mine, theirs):
            result[name] = theirs
        elif not codec.same(before, theirs):
            result[name] = _merged_field(before, mine, theirs, name, conflicts)
    return result, [codec.dotted(path) for path in conflicts[: codec.MAX_ERRORS]]


def _merged_field(before: Any, mine: Any, theirs: Any, name: str, conflicts: list[codec.Path]) -> Any:
    try:
        old, new, other = (side if side is MISSING else codec.plain(side) for side in (before, mine, theirs))
    except ValueError:  # of a type that only its model can write, so it merges as one value
        conflicts.append((name,))
        return mine
    outcome = merge(old, new, other, (name,), conflicts)
    return theirs if alike(outcome, other) else outcome


def _typed(machine: Machine, context: Any, fields: dict[str, Any]) -> dict[str, Any]:
    # What is invalid is refused when it is applied, after the refusals that rank higher.
    with suppress(Exception):
        if fields:
            typed = codec.build(machine.context, {**context.__dict__, **fields}).__dict__
            return {name: typed[name] for name in fields}
    return fields
