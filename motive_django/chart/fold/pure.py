"""`begin` and `fold`, which run a chart with no database."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Generic, NamedTuple

from motive_django.chart import codec
from motive_django.chart.compiler import Machine, machine_of
from motive_django.chart.compiler.columns import States, entering
from motive_django.chart.definition import SYSTEM, Actor, C, Chart, Context, Event, Intent, Ref, Role, Snapshot
from motive_django.chart.definition.family import KnownChild, NewChild, Told
from motive_django.chart.definition.step import Host
from motive_django.chart.errors import Refused
from motive_django.chart.fold.run import Run
from motive_django.chart.validation import fields_of


class _Pair(NamedTuple, Generic[C]):
    snapshot: Snapshot[C]
    intents: list[Intent]


class Outcome(_Pair[C]):
    """What a step would commit. It unpacks into its snapshot and its intents."""

    children: Sequence[NewChild] = ()
    told: Sequence[Told] = ()


class _GivenFamily(Host):
    def __init__(self, machine: Machine, parent: Ref | None, children: Mapping[str, Ref]) -> None:
        self.machine, self.given_parent, self.given_children = machine, parent, children

    def parent(self) -> Ref | None:
        return self.given_parent

    def children(self, state: str) -> list[KnownChild]:
        chart = self.machine.nodes[state].spawns[0].chart_name
        return [KnownChild(chart, str(key), Ref(ref), False) for key, ref in self.given_children.items()]


def initial_snapshot(machine: Machine, **identity: Any) -> Snapshot[Any]:
    """An instance at position 0: in its initial state, with the default context, before any entry action."""
    context = codec.defaults(machine.context)
    return Snapshot(machine.name, machine.version, machine.initial_plan.state, context, **identity)


def begin(
    chart: type[Chart[C]],
    context: C | Mapping[str, Any] | None = None,
    *,
    state: States | None = None,
    owner: Any = SYSTEM,
    tenant: Role | None = None,
    parent: Ref | None = None,
) -> Outcome[C]:
    """Enter a chart's initial state. With `state`, give a snapshot in that state instead, and run no action."""
    machine = machine_of(chart)
    origin = initial_snapshot(machine, owner=Actor.of(owner), tenant=tenant)
    run = Run(machine, origin, host=_GivenFamily(machine, parent, {}))
    run.assign(fields_of(context) if isinstance(context, Context) else dict(context or {}))
    if state is not None:
        run.config = entering(machine, state)
        return Outcome(run.snapshot(), [])
    run.take(machine.initial_plan)
    return _outcome(run)


def fold(
    chart: type[Chart[C]],
    snapshot: Snapshot[C],
    event: Event,
    *,
    now: datetime | None = None,
    actor: Any = SYSTEM,
    receipt: Any = None,
    parent: Ref | None = None,
    children: Mapping[str, Ref] | None = None,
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
    if parent or children:
        run.host = _GivenFamily(machine, parent, children or {})
    if receipt is None:
        run.fire(event)
    else:
        run.receipt = receipt
        run.take(run.select(event))
    return _outcome(run)


def _outcome(run: Run) -> Outcome[Any]:
    snapshot = run.snapshot()
    if run.submitted is not None:
        snapshot = snapshot._replace(submissions=tuple(run.latest_submissions()))
    outcome: Outcome[Any] = tuple.__new__(Outcome, (snapshot, run.intents))
    if run.machine.has_family:
        spawning, active = [node for node in run.entered if node.spawns], run.config.active
        outcome.children = [child for node in spawning for child in run.family.new_children(node, active)]
        outcome.told = run.family.told
    return outcome
