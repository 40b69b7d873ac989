"""The jobs that a worker holds, from their lease until their rows are deleted, changed or handed back."""

from collections.abc import Iterable

from motive_django.conf import get_settings
from motive_django.services.workers.runners import Job
from motive_django.stores import outbox


class Leases:
    """A job leaves a list only after its statement has run, so nothing is forgotten when the database fails."""

    def __init__(self) -> None:
        self.held: set[Job] = set()
        self.delivered: list[Job] = []  # they succeeded, and need only be deleted
        self.unstarted: list[Job] = []  # they go back, for any worker to take

    def renew(self, taken_before: float) -> None:
        old = (job for job in self.held if job.leased_at < taken_before)
        outbox.extend(*_rows_and_fences(old), get_settings().LEASE)

    def delete_delivered(self) -> list[Job]:
        """Gives the jobs whose rows another transaction has locked. Those are still held."""
        numbers, fences = _rows_and_fences(self.delivered)
        left = outbox.held(numbers, fences) if outbox.delete(numbers, fences) < len(numbers) else {}
        locked = [job for job in self.delivered if job.rows and job.rows[0].number in left] if left else []
        self.held.difference_update(self.delivered)
        self.held.update(locked)
        self.delivered = []
        return locked

    def hand_back_unstarted(self) -> None:
        for counted in {job.counted for job in self.unstarted}:
            jobs = [job for job in self.unstarted if job.counted == counted]
            outbox.hand_back(*_rows_and_fences(jobs), refund=counted)
            self.unstarted = [job for job in self.unstarted if job.counted != counted]
            self.held.difference_update(jobs)
            for job in jobs:
                job.is_waiting = False
                job.kind.note_handed_back(job)


def _rows_and_fences(jobs: Iterable[Job]) -> tuple[list[int], set[str]]:
    leased = [job for job in jobs if job.rows]
    return [row.number for job in leased for row in job.rows], {job.fence for job in leased}
