"""`begin` and `fold`, which run a chart with no database."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Generic, NamedTuple

from motive_django.chart import codec
from motive_django.chart.compiler import Machine, machine_of
from motive_django.chart.definition import SYSTEM, Actor, C, Chart, Context, Event, Intent, Snapshot
from motive_django.chart.errors import Refused
from motive_django.chart.fold.run import Run
from motive_django.chart.validation import fields_of


class Outcome(NamedTuple, Generic[C]):
    snapshot: Snapshot[C]
    intents: list[Intent]


def initial_snapshot(machine: Machine, **identity: Any) -> Snapshot[Any]:
    """An instance at position 0: in its initial state, with the default context, before any entry action."""
    context = codec.defaults(machine.context)
    return Snapshot(machine.name, machine.version, machine.initial_plan.state, context, **identity)


def begin(chart: type[Chart[C]], context: C | Mapping[str, Any] | None = None) -> Outcome[C]:
    """Enter a chart's initial state."""
    machine = machine_of(chart)
    run = Run(machine, initial_snapshot(machine))
    run.assign(fields_of(context) if isinstance(context, Context) else dict(context or {}))
    run.take(machine.initial_plan)
    return Outcome(run.snapshot(), run.intents)


def fold(
    chart: type[Chart[C]],
    snapshot: Snapshot[C],
    event: Event,
    *,
    now: datetime | None = None,
    actor: Any = SYSTEM,
    receipt: Any = None,
) -> Outcome[C]:
    """Fold one event into a snapshot. A transition with an effect needs that effect's `receipt`."""
    machine = chart._machine or machine_of(chart)
    if snapshot.version != machine.version:
        raise Refused("version-mismatch", f"The snapshot has version {snapshot.version}, not {machine.version}.")
    if actor is not SYSTEM:
        actor = SYSTEM if actor is None else Actor.of(actor)
        if not snapshot.ref:  # never stored, so whoever folds it stands for its owner
            snapshot = snapshot._replace(owner=actor) if snapshot.owner is SYSTEM else snapshot
    run = Run(machine, snapshot, actor, now)
    if receipt is None:
        run.fire(event)
    else:
        run.receipt = receipt
        run.take(run.select(event))
    return tuple.__new__(Outcome, (run.snapshot(), run.intents))
