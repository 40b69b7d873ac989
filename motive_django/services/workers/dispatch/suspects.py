"""Suspects: jobs whose leases keep lapsing, so that they may be what kills their worker.

Each runs alone, with its attempt counted in advance. A crash then costs an attempt of that job, and of no other.
"""

import time
from collections import deque
from math import inf

from motive_django.conf import get_settings
from motive_django.services.workers.runners import Job

TURN_SECONDS = 0.5  # how long suspects keep the worker from other jobs, since a crash can leave a thousand of them
FIRST_PAUSE_SECONDS = 1.0
PAUSE_SHARE = 0.2  # of the worker's time, at most


class Suspects:
    def __init__(self) -> None:
        self.waiting: deque[Job] = deque()
        self.is_running_one = False
        self.turn_began = inf
        self.rest_until = 0.0  # after a turn of the suspects, other jobs have the worker for just as long
        self.hold_others_until = 0.0
        self.pause_seconds = FIRST_PAUSE_SECONDS
        self.next_pause_at = 0.0

    @property
    def holds_others_back(self) -> bool:
        return time.monotonic() < self.hold_others_until

    def take_next(self, is_idle: bool) -> Job | None:
        """The suspect that may start now, if there is one. It has the worker to itself, for up to a lease."""
        now = time.monotonic()
        lease_seconds = get_settings().LEASE.total_seconds()
        turn_seconds = now - self.turn_began
        if is_idle and turn_seconds > TURN_SECONDS:
            self.rest_until = now + min(turn_seconds, lease_seconds)
            self.turn_began = inf
        if not self.waiting:
            self.turn_began = inf
        elif is_idle and now >= self.rest_until:
            self.turn_began = min(self.turn_began, now)
            self.is_running_one = True
            self.hold_others_until = now + lease_seconds
            return self.waiting.popleft()
        return None

    def take_all(self) -> list[Job]:
        jobs = list(self.waiting)
        self.waiting.clear()
        self.turn_began = inf
        return jobs

    def review_hold(self, is_idle: bool) -> None:
        """Hold other jobs back while a suspect runs, and in pauses while one waits for the worker to be idle."""
        now = time.monotonic()
        if self.is_running_one:
            if is_idle or not self.holds_others_back:
                self._end_hold()
        elif not self.waiting or now < self.rest_until:
            self._end_hold()
        elif now >= self.next_pause_at:
            self._begin_pause(now)

    def _begin_pause(self, now: float) -> None:
        """Slow jobs can outlast a pause, so each is twice as long as the last."""
        self.hold_others_until = now + self.pause_seconds
        self.next_pause_at = now + self.pause_seconds / PAUSE_SHARE
        self.pause_seconds *= 2

    def _end_hold(self) -> None:
        self.is_running_one = False
        self.hold_others_until = self.next_pause_at = 0.0
        self.pause_seconds = FIRST_PAUSE_SECONDS
