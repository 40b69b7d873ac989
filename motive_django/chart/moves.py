"""Finding the command behind an autosave's move."""

from collections.abc import Callable, Mapping
from typing import Any

from motive_django.chart import codec
from motive_django.chart.errors import Refused
from motive_django.chart.lint import might_enter
from motive_django.chart.run import Run
from motive_django.chart.values import Command


def move(begin: Callable[[], Run], fields: Mapping[str, Any], target: int) -> tuple[Run, Command]:
    """Fold the one payload-free command that leads to the `target` states, if autosave may take it."""
    probe = begin()
    machine, config = probe.machine, probe.config
    probe.edit(fields)
    wanted = machine.among(target & ~config.active)
    if not config.sealed and any(n.declared.committed or n.bit & machine.effect_targets for n in wanted):
        raise Refused("state-reserved")
    arrived, refusals = [], []
    for kind in config.commands:
        edges = [edge for edge in config.candidates(kind) if not edge.effect]
        if any(field.is_required() for field in kind.model_fields.values()) or not edges:
            continue
        run = begin()
        try:
            command = codec.build(kind, {})
            run.edit(fields)
            run.fire(command)
        except Refused as refusal:
            leads = any(might_enter(machine, edge) & wanted[0].bit for edge in edges)
            if leads and refusal.code != "effect-bound":
                refusals.append(refusal)
            continue
        if not target & ~run.config.active:
            arrived.append((run, command))
    if len(arrived) == 1 and _is_harmless(arrived[0][0]) and (arrived[0][0].reset or not config.sealed):
        return arrived[0]
    if len(refusals) == 1 and not arrived:
        raise refusals[0]
    raise Refused("draft-committed" if config.sealed and not arrived else "state-reserved")


def _is_harmless(run: Run) -> bool:
    """A save is sent without the person asking, so it may commit them to nothing."""
    origin = run.machine.config(run.origin.state, run.origin.memory)
    entered = run.config.active & ~origin.active
    commits = run.config.committed or (run.committed and not origin.committed)
    acts = run.intents or any(node.activities for node in run.armed)
    return not (acts or commits or entered & run.machine.effect_targets)
