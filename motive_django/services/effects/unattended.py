"""Effects that nobody waits for: those of timers, and of queued and told events."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

from motive_django.chart import registry
from motive_django.chart.compiler import Edge, Machine
from motive_django.chart.errors import Refused
from motive_django.services.effects import claims, sends
from motive_django.services.step import applying, locking, mailbox, telling
from motive_django.services.step.loaded import LoadedInstance
from motive_django.services.step.requests import Request
from motive_django.stores import instances, messages, outbox, sql


def run_first(machine: Machine, number: int, start_clock: Callable[[timedelta], None]) -> None:
    """Take an instance's first message, claim its effect, and run that. Refuses if the instance is locked.

    The job's row goes in the same transaction as the message, so from then on only the claim says what is to be done.
    """
    claimed: list[claims.EffectRun] = []

    def claim(instance: LoadedInstance, request: Request, timer: Edge | None) -> None:
        claimed.append(sends.rehearse_and_claim(instance, request, timer, unattended=True))

    child = instances.read_without_context({"number": number})
    if child and child.parent and child.timer_due:
        _catch_up(child.parent, min(child.timer_due, child.now))
    with sql.worker_atomic():
        head = locking.lock(machine, {"number": number}, mode="skip").head
        outbox.due_effect(head).delete()
        messages.reschedule(number)  # its due time was postponed while it waited for this job
        applying.apply_first(locking.lock(machine, {"number": number}), by_worker=True, claim=claim)
    for job in claimed:
        start_clock(job.effect.longest_run)
        with suppress(Refused):  # the claim stays, and is recovered like that of a send
            claims.carry_out(machine, job)


def _catch_up(ref: str, until: datetime) -> None:
    """Apply what was due before a time to an ancestor, from the top down, since that may cancel the effect.

    It refuses if one that has such a message is locked, and the job is then tried again.
    """
    head = instances.read_without_context({"ref": ref})
    machine = head and registry.find(head.chart)
    if not (head and machine):
        return
    if head.parent:
        _catch_up(head.parent, until)
    if outbox.told_to([ref], 1, before=until):
        telling.move([ref])
    for _ in range(mailbox.MAX_TIMERS):
        # Siblings ask this at the same moment, so it is locked only if there is something to do.
        head = instances.read_without_context({"ref": ref})
        if not (head and head.mail_due and head.mail_due < until):
            return
        with sql.worker_atomic():
            if not applying.apply_first(locking.lock(machine, {"ref": ref}, mode="skip"), by_worker=True):
                return
