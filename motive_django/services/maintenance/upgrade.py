"""Storing every instance at its chart's present version, after a deploy."""

from collections.abc import Iterator
from typing import NamedTuple

from motive_django.chart import registry
from motive_django.chart.errors import Refused
from motive_django.services.step import locking
from motive_django.services.step.commit import store_upgrade
from motive_django.services.step.locking import LoadedInstance
from motive_django.services.step.reporting import without_values
from motive_django.stores import Head, instances, snapshot_store
from motive_django.stores.ports import Lock

BATCH = 50  # upgrades in one transaction: few locks, and under the 64 savepoints that PostgreSQL keeps cheaply


class Finding(NamedTuple):
    head: Head
    problem: str
    fatal: bool = True

    def __str__(self) -> str:
        return f"{self.head.chart} {self.head.id} ({self.head.ref}): {self.problem}"


Progress = Iterator[tuple[int, list[Finding]]]  # for each page, its size and what was found in it


def count(*, outdated: bool = False) -> int:
    return instances.count(registry.versions() if outdated else None)


def upgrade() -> Progress:
    """Store the upgrade of every instance of an earlier version. Each batch commits, so a new run resumes."""
    for numbers in instances.pages(BATCH, registry.versions()):
        page = snapshot_store().read_many(numbers)
        # A batch skips locked instances, so that it cannot deadlock with the site. They are then tried one by one.
        with locking.atomic():
            outcomes = [(head, _upgrade(head, "skip")) for head in page]
        outcomes = [(head, _upgrade(head, "wait") if found and not found.fatal else found) for head, found in outcomes]
        yield len(page), [found for _, found in outcomes if found]


def _upgrade(head: Head, mode: Lock) -> Finding | None:
    machine = registry.find(head.chart)
    try:
        with locking.atomic():
            instance = locking.lock(machine, {"number": head.number}, mode=mode)
            if instance.head.claim_due and instance.head.claim_due > instance.head.now:
                # Its sender runs the earlier version, and could no longer commit.
                return Finding(head, "left for later, because an effect is in progress.", False)
            instance.park_if_subject_changed()
            store_upgrade(instance)
    except Refused as refusal:
        if refusal.code == "not-found":
            return Finding(head, "another transaction has locked it.", False) if mode == "skip" else None
        return Finding(head, why_unreadable(LoadedInstance(machine, head), refusal))
    return None


def why_unreadable(instance: LoadedInstance, refusal: Refused) -> str:
    if refusal.code == "version-mismatch":
        return (
            f"it was stored by version {instance.head.version}, and this code has version {instance.machine.version}."
        )
    return f"the snapshot cannot be read. {without_values(refusal)}"
