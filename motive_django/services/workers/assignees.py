"""The scanner's daily look at whether the instances that wait still have somebody to wait for."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from motive_django.chart import registry
from motive_django.chart.definition import Actor
from motive_django.chart.errors import Refused
from motive_django.services.step import locking, people, state_rows
from motive_django.services.step.loaded import LoadedInstance
from motive_django.stores import Head, assignments, failures, outbox, sql


def look_again(heads: Iterable[Head]) -> None:
    """Queue a check for each of these whose people have all left or been deactivated, since nothing tells us of that.

    Those that have somebody cost no write.
    """
    waiting = {head.number: instance for head in heads if (instance := _with_assignees(head))}
    if not waiting:
        return
    # Many instances wait for the same people, and one who can answer the first can usually answer the rest.
    found: dict[tuple[object, ...], list[Actor]] = defaultdict(list)
    stuck = set()
    for (number, _), asked in people.asked_among(waiting.values()).items():
        head = waiting[number].head
        if not people.has_somebody(waiting[number], asked, found[head.chart, head.tenant, asked.assignees]):
            stuck.add(number)
    for number in sorted(stuck):
        _check_unless_known(waiting[number])


def _with_assignees(head: Head) -> LoadedInstance | None:
    machine = registry.find(head.chart)
    if machine and head.version <= machine.version and any(node.assignees for node in machine.ordered):
        return LoadedInstance(machine, head)
    return None


def _check_unless_known(seen: LoadedInstance) -> None:
    head = seen.head
    if failures.open_unassigned(head.ref).exists() or failures.is_unassigned_acknowledged(head.ref):
        return
    if not outbox.of_instance(head.number).filter(name=assignments.CHECK).exists():
        with suppress(Refused), sql.unless_locked():
            state_rows.queue_check(locking.lock(seen.machine, {"number": head.number}, mode="skip"))
