"""Checking, before a deploy, that this code can read every stored instance."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from motive_django.chart import codec, registry
from motive_django.chart.definition import handlers
from motive_django.chart.errors import Refused
from motive_django.models import OutboxIntent
from motive_django.services.maintenance.upgrade import Finding, Progress, why_unreadable
from motive_django.services.step import quarantine, state_rows
from motive_django.services.step.locking import LoadedInstance
from motive_django.services.step.reporting import without_values
from motive_django.stores import Head, instances, messages, snapshot_store
from motive_django.stores.sql import bulk
from motive_django.stores.sql.bulk import Row

PAGE = 200


def check() -> Progress:
    """Read every instance, with its messages and intents, as this code would. It locks and writes nothing."""
    for numbers in instances.pages(PAGE):
        queued = defaultdict(list)
        for number, message in messages.pending(numbers):
            queued[number].append(message)
        intents = bulk.grouped(OutboxIntent, "instance_id", numbers, ("name", "payload", "state"))
        page = snapshot_store().read_many(numbers)
        yield len(page), [found for head in page for found in _check(head, queued[head.number], intents[head.number])]


def _check(head: Head, queued: Sequence[messages.MessageRow], intents: Sequence[Row]) -> Iterator[Finding]:
    instance = LoadedInstance(registry.find(head.chart), head)
    try:
        snapshot = instance.snapshot
    except Refused as refusal:
        yield Finding(head, why_unreadable(instance, refusal))
        return
    machine = instance.machine
    for message in queued:
        try:
            quarantine.read_message(machine, message)
        except Exception as error:
            yield Finding(head, f"the message {message.name} cannot be read. {without_values(error)}")
    for intent in (intent for intent in intents if intent["state"] is None):
        if intent["name"] not in handlers.registered:
            yield Finding(head, f"the intent {intent['name']} has no handler.")
            continue
        try:
            codec.restore(handlers.registered[intent["name"]].intent, intent["payload"])
        except Exception as error:
            yield Finding(head, f"the intent {intent['name']} cannot be read. {without_values(error)}")
    if head.version != machine.version:
        for state, new in state_rows.successors(instance, machine.config(snapshot.state, snapshot.memory)).items():
            if new is None:
                yield Finding(head, f"its upgrade cancels the timers, activities and assignments of {state}.", False)
