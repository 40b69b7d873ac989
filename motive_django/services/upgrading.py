"""Going through every stored instance around a deploy: to read it, or to store its upgrade."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from motive_django.chart import codec, registry, work
from motive_django.chart.errors import Refused
from motive_django.models import OutboxIntent
from motive_django.services import arming, quarantine, visits
from motive_django.services.commit import store_upgrade
from motive_django.services.failures import without_values
from motive_django.services.visits import Visit
from motive_django.stores import Head, archive, heads, mail, snapshot_store
from motive_django.stores.archive import Row
from motive_django.stores.ports import Lock

PAGE = 200
BATCH = 50  # upgrades in one transaction: few locks, and under the 64 savepoints that PostgreSQL keeps cheaply


class Finding(NamedTuple):
    head: Head
    problem: str
    fatal: bool = True

    def __str__(self) -> str:
        return f"{self.head.chart} {self.head.id} ({self.head.ref}): {self.problem}"


Progress = Iterator[tuple[int, list[Finding]]]  # for each page, its size and what was found in it


def count(*, outdated: bool = False) -> int:
    return heads.count(registry.versions() if outdated else None)


def check() -> Progress:
    """Read every instance, with its messages and intents, as this code would. It locks and writes nothing."""
    for numbers in heads.pages(PAGE):
        letters = defaultdict(list)
        for number, letter in mail.pending(numbers):
            letters[number].append(letter)
        intents = archive.grouped(OutboxIntent, "instance_id", numbers, ("name", "payload", "state"))
        page = snapshot_store().read_many(numbers)
        yield len(page), [found for head in page for found in _check(head, letters[head.number], intents[head.number])]


def _check(head: Head, letters: Sequence[mail.Letter], intents: Sequence[Row]) -> Iterator[Finding]:
    visit = Visit(registry.find(head.chart), head)
    try:
        snapshot = visit.snapshot
    except Refused as refusal:
        yield Finding(head, _unreadable(visit, refusal))
        return
    machine = visit.machine
    for letter in letters:
        try:
            quarantine.read(machine, letter)
        except Exception as error:
            yield Finding(head, f"the message {letter.name} cannot be read. {without_values(error)}")
    for intent in (intent for intent in intents if intent["state"] is None):
        if intent["name"] not in work.handlers:
            yield Finding(head, f"the intent {intent['name']} has no handler.")
            continue
        try:
            codec.restore(work.handlers[intent["name"]].intent, intent["payload"])
        except Exception as error:
            yield Finding(head, f"the intent {intent['name']} cannot be read. {without_values(error)}")
    if head.version != machine.version:
        for state, heir in arming.heirs(visit, machine.config(snapshot.state, snapshot.memory)).items():
            if heir is None:
                yield Finding(head, f"its upgrade cancels the timers, activities and assignments of {state}.", False)


def upgrade() -> Progress:
    """Store the upgrade of every instance of an earlier version. Each batch stands, so a new run resumes."""
    for numbers in heads.pages(BATCH, registry.versions()):
        page = snapshot_store().read_many(numbers)
        # While it holds some locks it waits for no other, so that it cannot deadlock with the host.
        with visits.atomic():
            outcomes = [(head, _upgrade(head, "skip")) for head in page]
        outcomes = [(head, _upgrade(head, "wait") if found and not found.fatal else found) for head, found in outcomes]
        yield len(page), [found for _, found in outcomes if found]


def _upgrade(head: Head, mode: Lock) -> Finding | None:
    machine = registry.find(head.chart)
    try:
        with visits.atomic():
            visit = visits.lock(machine, {"number": head.number}, mode=mode)
            if visit.head.claim_due and visit.head.claim_due > visit.head.now:
                # Its sender runs the earlier version, and could no longer commit.
                return Finding(head, "left for later, because an effect is in progress.", False)
            visit.park_if_subject_changed()
            store_upgrade(visit)
    except Refused as refusal:
        if refusal.code == "not-found":
            return Finding(head, "busy.", False) if mode == "skip" else None
        return Finding(head, _unreadable(Visit(machine, head), refusal))
    return None


def _unreadable(visit: Visit, refusal: Refused) -> str:
    if refusal.code == "version-mismatch":
        return f"it was stored by version {visit.head.version}, and this code has version {visit.machine.version}."
    return f"the snapshot cannot be read. {without_values(refusal)}"
