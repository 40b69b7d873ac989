"""Which fields of a context a caller really changes."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from motive_django.chart import codec
from motive_django.chart.errors import Refused, suggest
from motive_django.chart.machine import Machine
from motive_django.chart.merge import MISSING, alike, may_round, merge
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
    typed = _typed(machine, context, differing)
    return {name: value for name, value in typed.items() if not _unchanged(value, held[name])}


def merged(
    machine: Machine, context: Any, fields: Mapping[str, Any], base: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The fields with others' changes since `base` merged in, and the paths that both sides changed."""
    result = dict(fields)
    conflicts: list[str] = []
    for name, mine in fields.items():
        theirs = context.__dict__[name]
        if name in base and codec.same(base[name], theirs):
            continue
        before, after = (
            codec.plain(_typed(machine, context, {name: side[name]})[name]) if name in side else MISSING
            for side in (base, {name: mine})
        )
        outcome = merge(before, after, codec.plain(theirs), name, conflicts)
        result[name] = theirs if alike(outcome, codec.plain(theirs)) else outcome
    return result, conflicts


def _typed(machine: Machine, context: Any, fields: dict[str, Any]) -> dict[str, Any]:
    # What is invalid is refused when it is applied, after the refusals that rank higher.
    with suppress(Exception):
        if fields:
            typed = codec.build(machine.context, {**context.__dict__, **fields}).__dict__
            return {name: typed[name] for name in fields}
    return fields


def _unchanged(value: Any, held: Any) -> bool:
    # A browser sends back as text the big integers that it was given as text.
    return codec.same(value, held) or (may_round(held) and alike(codec.plain(value), codec.plain(held)))
