"""A caller's turn at an instance: under its lock, and after the timers that were already due."""

from collections.abc import Iterator
from contextlib import contextmanager

from motive_django.chart.actors import Actor
from motive_django.chart.errors import Refused
from motive_django.chart.machine import Machine
from motive_django.services import access, mailbox, quarantine, visits
from motive_django.services.visits import Visit

MAX_CATCH_UP = 1000  # ends a chart whose timers re-arm each other with no delay


@contextmanager
def locked(machine: Machine, key: access.Key, actor: Actor) -> Iterator[Visit]:
    try:
        for left in range(MAX_CATCH_UP, -1, -1):
            # Each timer, or a parking, has its own transaction, so that it stands even if the caller is then refused.
            with visits.atomic():
                visit = visits.lock(machine, key, actor)
                if visit.head.quarantined:
                    quarantine.impose(visit, *quarantine.diagnose(visit))
                if left and visit.park_if_subject_changed():
                    continue
                due = visit.head.timer_due
                if not (due and due <= visit.head.now and left and mailbox.apply_next(visit)):
                    yield visit
                    return
    except Refused as refusal:
        if refusal.code == "draft-unreadable":
            quarantine.review(machine, key)
        raise
