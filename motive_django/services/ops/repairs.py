"""Replacing a snapshot by hand."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from motive_django.chart import codec, columns
from motive_django.chart.actors import Actor, Ref
from motive_django.chart.errors import ChartError, Refused
from motive_django.chart.machine import Config
from motive_django.chart.nodes import Node
from motive_django.chart.run import Run
from motive_django.chart.snapshot import Snapshot
from motive_django.chart.values import Context
from motive_django.services import access, arming
from motive_django.services.commit import commit
from motive_django.services.ops.gate import operating
from motive_django.services.saving import remains
from motive_django.services.visits import Visit
from motive_django.stores import Claim, arms


def repair(
    ref: str,
    *,
    actor: Any,
    reason: str,
    state: str | Sequence[str] | None = None,
    context: Mapping[str, Any] | Context | None = None,
    token: str | None = None,
) -> Snapshot[Any]:
    """Replace the snapshot with one that is valid in the present chart. It is no step, and no actions run.

    By default the state is the one that the subject's column names, and the context stays as it is.
    """
    with operating("repair", ref, actor, reason, token) as (visit, standing):
        head, machine = visit.head, visit.machine
        if head.version > machine.version:
            raise Refused("version-mismatch")
        old = None
        with suppress(Refused):
            old = visit.snapshot
        if old and head.claim_due and not head.parked:
            raise Refused("effect-in-progress")
        state = state_of_subject(visit) if state is None else state
        if state is None or (context is None and old is None):
            raise Refused("malformed", errors={"state" if state is None else "context": "This is required."})
        leaves = tuple(sorted([state] if isinstance(state, str) else state))
        try:
            config = machine.config(leaves, old.memory if old else ())
        except ChartError as error:
            raise Refused("unknown-state", errors={"state": str(error)}) from error
        if old and context is None:
            content = old.context
        elif isinstance(context, machine.context):
            content = context
        else:
            content = codec.build(machine.context, codec.dump(dict(context or {})), machine.hidden)
        origin = Snapshot(
            head.chart, machine.version, leaves, content, config.memory,
            position=head.position, id=head.id, ref=Ref(head.ref), owner=Actor.from_key(head.owner),
        )  # fmt: skip
        run = Run(machine, origin, access.who(actor), head.now, visit)
        run.conclude()
        run.armed = dict.fromkeys(_rearm(visit, config))
        visit.content = None  # so that every column is written
        quarantined = None if head.quarantined == "snapshot" else head.quarantined
        parked = None if head.parked == "subject" else head.parked
        snapshot = commit(visit, run, None, quarantined=quarantined, parked=parked)
        visit.head = visit.head._replace(parked=parked)
        visit.record("replaced", "The snapshot before its repair.", content=remains(head))
        if standing.claim and standing.claim.fingerprint != codec.fingerprint(snapshot.state, snapshot.context):
            _strand(visit, standing.claim)
        return snapshot


def state_of_subject(visit: Visit) -> tuple[str, ...] | None:
    """The state that the subject's column names, if it names just one."""
    subject = visit.machine.chart.subject
    if not (subject and subject.state_field and visit.subject()):
        return None
    config = columns.meanings(visit.machine).get(str(getattr(visit.subject(), subject.state_field)))
    return config.state if config else None


def _rearm(visit: Visit, config: Config) -> list[Node]:
    """Cancel the timers, activities and assignments of the states that are left. Gives those that need theirs."""
    head, nodes = visit.head, visit.machine.nodes
    armed = arms.states(head.number)
    active = {node.name: node for node in config.nodes if node.arms and not config.done}
    arming.cancel_all(head.number, [name for name in armed if name not in active])
    before = [nodes[name] for name in head.state.split(",") if name in nodes]
    return [node for name, node in active.items() if name not in armed and not any(map(node.holds, before))]


def _strand(visit: Visit, claim: Claim) -> None:
    """The claim's step can no longer be committed, so the scanner would leave the instance frozen for ever."""
    why = f"The repair changed the content that {claim.effect} was claimed for."
    visit.record("draft-changed", why, target=claim.key, content=claim.receipt, open=True)
    if visit.head.claim_due:
        visit.mark(claim_due=None)
        visit.park("effect" if claim.receipt is None else "commit", why, claim.key)
