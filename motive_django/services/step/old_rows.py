"""Converting the rows of release 0.1, which lack columns that later releases fill in.

No migration can do this: it takes the chart, and would rewrite large tables. So a row is converted when it is read,
whether it was migrated or imported. The first write to a head stores its conversion.
"""

import json
from contextlib import suppress
from datetime import datetime
from typing import Any

from django.db.models import Q

from motive_django.chart.compiler import Machine, Node
from motive_django.chart.definition import SYSTEM
from motive_django.chart.definition.effects import EFFECT_TIMEOUT
from motive_django.chart.errors import Refused
from motive_django.chart.fold import upgrades
from motive_django.models import Instance
from motive_django.services.step import locking
from motive_django.stores import Claim, Head, diary, snapshot_store, sql
from motive_django.stores.failures import FailureKind
from motive_django.stores.ports import ERASED, ERASED_RECEIPT
from motive_django.stores.queries import trouble

# Release 0.1 left the receipts in the steps of a person who was erased. The next erasure of anyone removes them.
HALF_ERASED_STEPS = Q(actor=ERASED, receipt__isnull=False) & ~Q(receipt=ERASED_RECEIPT)


def kept(machine: Machine, head: Head) -> bool:
    """0.1 had no `kept`, and cleared `committed` at a reset. So the diary must tell, and in doubt the row is kept."""
    if head.kept is not None:
        return head.kept
    steps = diary.outline(head.number)
    if machine.shared and any(actor not in (head.owner, SYSTEM.key) for actor, _, _ in steps):
        return True
    can_commit = any(node.declared.committed for node in machine.ordered)
    first = {after for _, before, after in steps if not before}
    if not first:  # its oldest steps were pruned
        return can_commit or machine.shared
    left = {name for _, before, _ in steps if before for name in before.split(",")}
    if machine.any_committed_or_final([*left, *head.state.split(",")]):
        return True
    # A state that the chart no longer has may have been a committed one.
    initial = {*first, ",".join(machine.initial_plan.state)}
    was_reset = any(before and before != after and after in initial for _, before, after in steps)
    return can_commit and was_reset and not left <= machine.nodes.keys()


def had_hidden(machine: Machine, row: Head | Instance) -> bool:
    """0.1 did not note this. Any field that its context has, and today's lacks, may have been hidden."""
    if row.had_hidden or row.kept is not None or row.version >= machine.version:
        return bool(row.had_hidden)
    head = snapshot_store().read({"number": row.number})
    try:
        stored = set(json.loads(snapshot_store().unseal(head.context if head else "")))
    except (ValueError, TypeError):
        return True
    return not stored <= machine.context.model_fields.keys()


def running_until(claim: Claim) -> datetime:
    """When every attempt that has not returned is past its timeout. 0.1 did not note this."""
    return claim.running_until or claim.lease_until + EFFECT_TIMEOUT


def find_slot(node: Node, kind: str, stored: dict[str, Any], version: int) -> int | None:
    """Which timer or activity a row stands for. 0.1 stored no targets, so its rows are matched by labels alone."""
    slots = upgrades.present_slots(node, kind, version)
    if "targets" not in stored:
        stored = stored | {"targets": [""] * len(stored["labels"])}
        slots = {index: slot._replace(target="") for index, slot in slots.items()}
    return upgrades.find_slot(node, kind, stored, slots)


def uncounted_since(exported: dict[str, Any]) -> Any:
    """0.1 kept no tallies, so all the steps of a head that it exported are still to be counted."""
    is_followed = exported["uncounted_since"] or exported["counted_states"] is not None
    return exported["uncounted_since"] if is_followed else exported["created_at"]


def report_forgotten_claims() -> None:
    """0.1 could leave a paid claim that neither a worker nor an operator would look at."""
    for number in trouble.forgotten_claims().values_list("instance", flat=True):
        with suppress(Refused), sql.unless_locked():
            instance = locking.lock(None, {"number": number}, mode="skip")
            if claim := trouble.forgotten_claims().filter(instance=number).first():
                why = f"The step of {claim.effect} is not committed."
                instance.record(FailureKind.CLAIM_OPEN, why, target=claim.key, open=True)
