"""When a worker may start jobs, and on how many threads."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

FRESH_SECONDS = 0.1  # a backlog that was seen this long before a shift began is taken to be there still


@dataclass(eq=False)
class Shift:
    """Permission to run jobs on some threads: `motive_worker` gives one for its life, a Celery task one for a slice."""

    threads: int
    until: float = inf  # after this time it starts no more jobs
    until_idle: bool = False  # whether it also closes as soon as nothing is due
    ask_for_help: Callable[[], None] | None = None  # called once, if there is more work than it can start
    overtime: bool = False  # whether other kinds may still start while a slow job keeps it from ending
    began: float = field(default_factory=time.monotonic)
    closed_at: float = inf
    left_work: bool = False  # whether work was still due when it closed
    over: threading.Event = field(default_factory=threading.Event)  # set when its jobs have ended, and are settled

    @property
    def is_open(self) -> bool:
        return self.closed_at == inf

    def stop(self) -> None:
        """Start no more jobs. It is over when those that are running have ended."""
        self.until, self.overtime = 0, False


class Workload(NamedTuple):
    """What decides whether a shift is still needed."""

    busy_threads: int
    has_backlog: bool  # work is due that has not started
    is_quiet: bool  # nothing runs, and every result that can be stored is stored
    is_stuck: bool  # nothing runs, and the database is down
    looked_at: float  # when the dispatcher last looked for due work
    worked_at: float  # when the last piece of work ended

    def is_covered_by(self, threads: int) -> bool:
        """Whether what is under way needs no more threads than these."""
        return self.busy_threads <= threads if threads else self.is_quiet


class Shifts:
    """A process's shifts share their threads, so a closed shift is over once the others can cover what is running."""

    def __init__(self) -> None:
        self.new: deque[Shift] = deque()  # other threads add to this
        self.present: list[Shift] = []
        self.open_threads = 0

    def admit_new(self) -> bool:
        admitted = [self.new.popleft() for _ in range(len(self.new))]
        self.present += admitted
        self.open_threads += sum(shift.threads for shift in admitted)
        return bool(admitted)

    def is_prolonged_by(self, leased_at: float) -> bool:
        """Whether a slow job that was leased then puts a shift in overtime. One leased during that does not."""
        return any(shift.overtime and leased_at < shift.closed_at for shift in self.present)

    def _open(self) -> list[Shift]:
        return [shift for shift in self.present if shift.is_open]

    def ask_for_help(self, load: Workload) -> None:
        for shift in self._open():
            has_backlog = load.has_backlog and load.looked_at > shift.began - FRESH_SECONDS
            if has_backlog and shift.ask_for_help:
                shift.ask_for_help()
                shift.ask_for_help = None

    def close_unneeded(self, load: Workload) -> bool:
        """Close the shifts whose time is up, or that have nothing to do. True asks for another look for due work."""
        now, must_look = time.monotonic(), False
        for shift in self._open():
            is_unneeded = False
            if shift.until_idle and not load.has_backlog:
                other_threads = self.open_threads - shift.threads
                is_spare = load.is_covered_by(other_threads)
                # The last shift stays for a look after the last job, which may have left more to do.
                must_look_after = max(shift.began, load.worked_at) if is_spare and not other_threads else shift.began
                has_looked = load.looked_at > must_look_after
                is_unneeded = is_spare and has_looked
                must_look = must_look or not has_looked
            if is_unneeded or now >= shift.until:
                shift.closed_at, shift.left_work = now, load.has_backlog
                self.open_threads -= shift.threads
        return must_look

    def end_closed(self, load: Workload) -> None:
        for shift in [shift for shift in self.present if not shift.is_open]:
            other_threads = sum(other.threads for other in self.present if other is not shift)
            if load.is_covered_by(other_threads) or load.is_stuck:
                self.present.remove(shift)
                shift.over.set()
