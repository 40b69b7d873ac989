"""Repairing an instance: an operator replaces its snapshot."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from motive_django.chart import codec
from motive_django.chart.compiler import Node, columns
from motive_django.chart.definition import Context, Snapshot
from motive_django.chart.errors import ChartError, Refused
from motive_django.chart.fold.run import Run
from motive_django.services.ops.common import operating
from motive_django.services.step import access, state_rows
from motive_django.services.step.commit import commit, store_upgrade
from motive_django.services.step.locking import LoadedInstance
from motive_django.services.step.quarantine import stored_content
from motive_django.stores import Claim
from motive_django.stores.queries import live_rows


def repair(
    ref: str,
    *,
    actor: Any,
    reason: str,
    state: str | Sequence[str] | None = None,
    context: Mapping[str, Any] | Context | None = None,
    token: str | None = None,
) -> Snapshot[Any]:
    """Replace the snapshot with one that is valid in the present chart. This is not a step, and no actions run.

    By default the state is the one that the subject's column names, and the context stays as it is.
    """
    with operating("repair", ref, actor, reason, token) as (instance, situation):
        head, machine = instance.head, instance.machine
        if head.version > machine.version:
            raise Refused("version-mismatch")
        old = None
        with suppress(Refused):
            old = instance.snapshot
        if old and head.claim_due and not head.parked:
            raise Refused("effect-in-progress")
        if old:
            store_upgrade(instance)
        state = state_of_subject(instance) if state is None else state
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
        origin = Snapshot(head.chart, machine.version, leaves, content, config.memory, **instance.identity)
        run = Run(machine, origin, access.as_actor(actor), head.now, instance)
        run.conclude()
        run.entered = dict.fromkeys(_replace_state_rows(instance, run))
        if old is None:  # so no upgrade was stored
            state_rows.add_new_timers(head, run, [node for node in config.with_rows if node not in run.entered])
        instance.content = None  # so that every column is written
        quarantined = None if head.quarantined == "snapshot" else head.quarantined
        parked = None if head.parked == "subject" else head.parked
        snapshot = commit(instance, run, None, quarantined=quarantined, parked=parked)
        instance.head = instance.head._replace(parked=parked)
        instance.record("replaced", "The snapshot before its repair.", content=stored_content(head))
        if situation.claim and situation.claim.fingerprint != codec.fingerprint(snapshot.state, snapshot.context):
            _report_outdated_claim(instance, situation.claim)
        return snapshot


def state_of_subject(instance: LoadedInstance) -> tuple[str, ...] | None:
    """The state that the subject's column names, if it names just one."""
    subject = instance.machine.chart.subject
    if not (subject and subject.state_field and instance.subject()):
        return None
    config = columns.meanings(instance.machine).get(str(getattr(instance.subject(), subject.state_field)))
    return config.state if config else None


def _replace_state_rows(instance: LoadedInstance, run: Run) -> list[Node]:
    """Cancel the rows of the states that the repair leaves, and return the states whose rows must be added."""
    head, nodes = instance.head, instance.machine.nodes
    with_rows = live_rows.states(head.number)
    active = {node.name: node for node in run.config.with_rows}
    left = [name for name in with_rows if name not in active]
    for node in (nodes[name] for name in left if name in nodes):
        run.family.leave(node)
    state_rows.cancel_all(head.number, left)
    before = [nodes[name] for name in head.state.split(",") if name in nodes]
    return [node for name, node in active.items() if name not in with_rows and not any(map(node.holds, before))]


def _report_outdated_claim(instance: LoadedInstance, claim: Claim) -> None:
    """The claim's step can no longer be committed, so the claim would otherwise block writes for ever."""
    why = f"The repair changed the content that {claim.effect} was claimed for."
    instance.record("draft-changed", why, target=claim.key, content=claim.receipt, open=True)
    if instance.head.claim_due:
        instance.mark(claim_due=None)
        instance.park("effect" if claim.receipt is None else "commit", why, claim.key)
