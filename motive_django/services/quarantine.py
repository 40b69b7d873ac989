"""Noticing stored data that cannot be read, and noticing when it can be again."""

import json
from contextlib import suppress

from motive_django import signals
from motive_django.chart import codec, upgrades
from motive_django.chart.errors import ChartError, Refused
from motive_django.chart.machine import Machine
from motive_django.chart.nodes import Edge
from motive_django.chart.values import Event, Timeout
from motive_django.services import access, failures, visits
from motive_django.services.visits import Visit
from motive_django.stores import mail


def read(machine: Machine, letter: mail.Letter) -> tuple[Event, Edge | None]:
    """A message's event and, for a timer, its transition. Any exception means unreadable."""
    if letter.kind == "timer":
        slot, node = json.loads(letter.payload), machine.nodes.get(letter.state or "")
        index = upgrades.find_slot(node, "timer", slot) if node else None
        # A timer that the chart no longer has selects nothing, and is dropped like any refused message.
        return Timeout(state=letter.state or ""), node.timers[index] if node and index is not None else None
    if letter.name not in machine.events:
        raise ChartError(f'{machine.root.path} has no event "{letter.name}".')
    return codec.restore(machine.events[letter.name], letter.payload), None


def diagnose(visit: Visit) -> tuple[str | None, BaseException | str]:
    """What this process cannot read, and why. Raises version-mismatch if it is too old to judge."""
    try:
        visit.snapshot  # noqa: B018
    except Refused as refusal:
        if refusal.code != "draft-unreadable":
            raise
        return "snapshot", refusal
    if visit.head.quarantined == "message" and (letter := mail.first(visit.head.number)):
        if letter.version > visit.machine.version:
            raise Refused("version-mismatch")
        try:
            read(visit.machine, letter)
        except Exception as error:
            return "message", error
    return None, "The stored data can be read again."


def impose(visit: Visit, reason: str | None, why: BaseException | str) -> None:
    if reason != visit.head.quarantined:
        visit.mark(quarantined=reason)
        visit.record("quarantined" if reason else "lifted", why)
        if reason:
            failures.announce(signals.instance_quarantined, visit.head.chart, ref=visit.head.ref, reason=reason)


def review(machine: Machine, key: access.Key) -> None:
    """Bring an instance's quarantine up to date, in a transaction of its own."""
    with suppress(Refused), visits.atomic():
        visit = visits.lock(machine, key)
        impose(visit, *diagnose(visit))
