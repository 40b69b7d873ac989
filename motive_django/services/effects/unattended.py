"""Effects that nobody waits for: those of timers, and of queued and told events."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from motive_django.chart.compiler import Edge, Machine
from motive_django.chart.errors import Refused
from motive_django.services.effects import claims, sends
from motive_django.services.step import applying, locking
from motive_django.services.step.loaded import LoadedInstance
from motive_django.services.step.requests import Request
from motive_django.stores import messages, outbox, sql


def run_first(machine: Machine, number: int, start_clock: Callable[[timedelta], None]) -> None:
    """Take an instance's first message, claim its effect, and run that. Refuses if the instance is locked.

    The job's row goes in the same transaction as the message, so from then on only the claim says what is to be done.
    """
    claimed: list[claims.EffectRun] = []

    def claim(instance: LoadedInstance, request: Request, timer: Edge | None) -> None:
        claimed.append(sends.rehearse_and_claim(instance, request, timer, unattended=True))

    with sql.worker_atomic():
        head = locking.lock(machine, {"number": number}, mode="skip").head
        outbox.due_effect(head).delete()
        messages.reschedule(number)  # its due time was postponed while it waited for this job
        applying.apply_first(locking.lock(machine, {"number": number}), by_worker=True, claim=claim)
    for job in claimed:
        start_clock(job.effect.longest_run)
        with suppress(Refused):  # the claim stays, and is recovered like that of a send
            claims.carry_out(machine, job)
