"""Reading what an earlier version of a chart stored."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from motive_django.chart import codec
from motive_django.chart.machine import Config, Machine
from motive_django.chart.nodes import Node
from motive_django.chart.snapshot import Memory


def restore(machine: Machine, version: int, state: tuple[str, ...], memory: str, context: str) -> tuple[Config, Any]:
    """Stored content as the present chart reads it. Any exception means unreadable."""
    remembered: Memory = tuple((name, tuple(names)) for name, names in json.loads(memory)) if memory else ()
    if version < machine.version:
        remembered = tuple((name, _probe(machine, version, names, context) or names) for name, names in remembered)
        state, data = _upgrade(machine, version, state, context)
        context = codec.dump(data)
    return machine.config(state, remembered), machine.context.__pydantic_validator__.validate_json(context)


def _upgrade(machine: Machine, version: int, state: Sequence[str], context: str) -> tuple[tuple[str, ...], Any]:
    data = json.loads(context)
    for step in range(version, machine.version):
        if step not in machine.chart.upgrades:
            raise LookupError(f"{machine.root.path} has no upgrade from version {step}. Add upgrades[{step}].")
        names, data = machine.chart.upgrades[step](list(state), data)
        state = [names] if isinstance(names, str) else names
    return tuple(sorted(state)), data


def _probe(machine: Machine, version: int, names: Sequence[str], context: str) -> tuple[str, ...]:
    """What the upgrades make of states other than the active leaves, which they were not written for."""
    with suppress(Exception):
        return _upgrade(machine, version, names, context)[0]
    return ()


def successors(config: Config, version: int, context: str, armed: Collection[str]) -> dict[str, str]:
    """The new names of states that had timers, activities or assignees before an upgrade."""
    active = {node.name for node in config.nodes}
    free = [node for node in config.nodes if node.arms and node.name not in armed]
    renamed: dict[str, str] = {}
    # An upgrade that names the state decides. Upgrades see only leaves, so others pair off in order.
    orphans = [name for name in armed if name not in active]
    for name in orphans:
        named = [n for n in free if n.name in _probe(config.machine, version, [name], context)]
        if len(named) == 1:
            renamed[name] = named[0].name
            free.remove(named[0])
    rest = [name for name in orphans if name not in renamed]
    if len(rest) == len(free):
        renamed.update(zip(rest, (node.name for node in free), strict=True))
    return renamed


def slot(node: Node, kind: str, index: int) -> dict[str, Any]:
    """How a row says which of a state's timers or activities it is."""
    return {"labels": node.labels(kind), "index": index}


def find_slot(node: Node, kind: str, stored: dict[str, Any]) -> int | None:
    """The timer or activity that a row stands for, even if a deploy added, removed or changed some."""
    before: list[str] = stored["labels"]
    labels, index = node.labels(kind), int(stored["index"])
    twins = [place for place, label in enumerate(labels) if label == before[index]]
    rank = before[:index].count(before[index])
    if rank < len(twins):
        return twins[rank]
    # Its delay or name changed: pair the labels that went with those that came.
    gone = [place for place, label in enumerate(before) if label not in labels]
    new = [place for place, label in enumerate(labels) if label not in before]
    return new[gone.index(index)] if index in gone and len(gone) == len(new) else None
