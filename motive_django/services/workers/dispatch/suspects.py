"""Jobs that may be what kills their worker. Each runs alone, so that a crash costs only its own attempt."""

import time
from collections import deque
from math import inf

from motive_django.conf import get_settings
from motive_django.services.workers.runners import SLOW_SECONDS, Job

TURN_SECONDS = 0.5  # how long suspects keep the worker from other jobs, since a crash can leave a thousand of them
FIRST_PAUSE_SECONDS = 1.0


class Suspects:
    def __init__(self) -> None:
        self.waiting: deque[Job] = deque()
        self.running: Job | None = None
        self.pause = FIRST_PAUSE_SECONDS  # for this long no other job starts, so that the running ones can end
        self.paused_at = 0.0
        self.turn_began = inf
        self.rest_until = 0.0

    def next_to_run(self, is_idle: bool) -> Job | None:
        """After a turn of the suspects, other jobs have the worker for just as long."""
        now = time.monotonic()
        if is_idle and now - self.turn_began > TURN_SECONDS:
            self.rest_until = now + min(now - self.turn_began, get_settings().LEASE.total_seconds())
            self.turn_began = inf
        if not self.waiting:
            self.turn_began = inf
        elif is_idle and now >= self.rest_until:
            self.turn_began = min(self.turn_began, now)
            return self.note_running(self.waiting.popleft())
        return None

    def note_running(self, job: Job) -> Job:
        """A job whose attempt is counted in advance has the worker to itself until it is settled."""
        self.running, self.pause, self.paused_at = job, FIRST_PAUSE_SECONDS, time.monotonic()
        return job

    def holds_others_back(self, is_idle: bool) -> bool:
        """Slow jobs can keep a worker from ever being idle. The pauses double until one is long enough."""
        now = time.monotonic()
        if self.running and not is_idle and now - self.paused_at < _seconds_alone(self.running):
            return True
        if self.running or not self.waiting or now < self.rest_until:
            self.running, self.paused_at = None, now
            return False
        if now - self.paused_at > 5 * self.pause:
            self.pause, self.paused_at = 2 * self.pause, now
        return now - self.paused_at < self.pause

    def take_all(self) -> list[Job]:
        jobs, self.waiting, self.turn_began = list(self.waiting), deque(), inf
        return jobs


def _seconds_alone(job: Job) -> float:
    """One that is alone only because the worker has a single thread must not keep other work waiting for long."""
    return get_settings().LEASE.total_seconds() if job.must_run_alone else SLOW_SECONDS
