"""Where jobs run: what both pools share, and the threads for plain functions."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from math import ceil

from motive_django.services.workers import threads
from motive_django.services.workers.runners import LATE_SECONDS, SLOW_SECONDS, TIMED_OUT, Job, JobKind, Result

TURN_SECONDS = 0.02  # how long a thread stays with one kind of job before it chooses again
KEEP_THREAD_SECONDS = 30.0


class Pool:
    """Runs the jobs that the dispatcher puts in each kind's `ready`, and gives their results in `finished`."""

    def __init__(self, wake_dispatcher: threading.Event, starter: threads.ThreadStarter) -> None:
        self.wake_dispatcher, self.starter = wake_dispatcher, starter
        self.kinds: list[JobKind] = []
        self.capacity = 0
        self.is_lending = False  # while slow jobs block the pool, each kind that runs none may run one all the same
        self.running = 0
        self.in_progress: set[Job] = set()
        self.finished: deque[tuple[Job, Result]] = deque()
        self.lock = threading.Lock()

    @property
    def is_open(self) -> bool:
        return bool(self.capacity or self.is_lending)

    def slow_jobs(self, now: float) -> list[Job]:
        return [job for job in self.in_progress.copy() if now - job.leased_at > SLOW_SECONDS]

    def is_full_of_slow_jobs(self, now: float) -> bool:
        return 0 < self.capacity <= self.running and len(self.slow_jobs(now)) >= self.capacity

    def free_places(self, kind: JobKind, running: int) -> int:
        """How many more of a kind may start. The last place is kept for a kind that has none."""
        free = self.capacity - running
        may_have_last = self.is_lending or (free == 1 and not kind.given_up)
        places = 1 if may_have_last and not kind.running else free - 1
        return max(min(places, self.max_running(kind) - kind.running), 0)

    def max_running(self, kind: JobKind) -> int:
        """How many of a kind could run if it had the pool to itself."""
        return max(self.capacity - 1, 1) - kind.given_up

    def kinds_with_room(self) -> list[JobKind]:
        """All but those whose places are all held by jobs that were given up."""
        return [kind for kind in self.kinds if self.max_running(kind) > 0]

    def shares(self, kinds: list[JobKind]) -> Iterator[tuple[JobKind, int]]:
        """Divide the places evenly, the first kinds first. A kind that already has more than its share is left out."""
        places = max(self.capacity, len(kinds)) if self.is_lending else self.capacity
        for index, kind in enumerate(kinds):
            share = min(ceil(places / (len(kinds) - index)), self.max_running(kind))
            places -= share
            if share > 0 and kind.running <= share:
                yield kind, share

    def start_ready(self) -> None:
        raise NotImplementedError

    def end(self) -> None:
        """End the pool's idle threads, and so close their connections."""
        raise NotImplementedError

    def give_up_overdue(self, now: float) -> None:
        for job in [job for job in self.in_progress.copy() if job.deadline <= now]:
            job.given_up = True  # first, so that no later one of its ordered intents starts
            if self._end(job, Result(job.done, TimeoutError(TIMED_OUT))):
                with self.lock:
                    self.running -= 1
                    job.kind.running -= 1
                    job.kind.given_up += 1
                cancel = job.cancel  # read once, since the job's own task may clear it
                if cancel:
                    cancel()

    def _end(self, job: Job, result: Result) -> bool:
        """Record a job's result. Its runner may race the dispatcher, which gives it up, and the loser gets False."""
        try:
            self.in_progress.remove(job)
        except KeyError:
            return False
        self.finished.append((job, result))
        return True

    def _free_place(self, kind: JobKind, seconds: float, jobs: int, *, in_time: bool) -> None:
        with self.lock:
            kind.note_time(seconds, jobs)
            if in_time:
                self.running -= 1
                kind.running -= 1
            else:
                kind.given_up -= 1
        if len(kind.ready) <= kind.refill_at and not self.wake_dispatcher.is_set():
            self.wake_dispatcher.set()


class ThreadPool(Pool):
    def __init__(self, wake_dispatcher: threading.Event, starter: threads.ThreadStarter) -> None:
        super().__init__(wake_dispatcher, starter)
        self.sleepers: list[threading.Lock] = []  # a lock for each idle thread; the last wakes first, so spare ones end
        self.waking = 0  # threads that have been woken or started, and have not yet chosen a job
        self.ended = False

    def start_ready(self) -> None:
        with self.lock:
            wanted = sum(
                min(len(kind.ready), self.free_places(kind, self.running)) for kind in self.kinds if kind.ready
            )
            room = wanted if self.is_lending else self.capacity - self.running
            count = max(min(wanted, room) - self.waking, 0)
            self.waking += count
            woken = [self.sleepers.pop() for _ in range(min(count, len(self.sleepers)))]
        for sleeper in woken:
            sleeper.release()
        for _ in range(count - len(woken)):
            self.starter.start("runner", self._serve)

    def end(self) -> None:
        with self.lock:
            self.ended, sleepers, self.sleepers = True, self.sleepers, []
        for wakeup in sleepers:
            wakeup.release()

    def _serve(self) -> None:
        wakeup = threading.Lock()
        wakeup.acquire()
        keeper = threads.ConnectionKeeper()
        was_woken = True
        while True:
            with self.lock:
                if self.ended:
                    return
                if was_woken:
                    self.waking -= 1
                kind = self._choose_kind()
                if kind:
                    self.running += 1
                    kind.note_start()
                else:
                    self.sleepers.append(wakeup)
            may_go_on = self._take_turn(kind, keeper) if kind else self._sleep(wakeup, keeper)
            if not may_go_on:
                return
            was_woken = kind is None

    def _choose_kind(self) -> JobKind | None:
        """Jobs with a `limit` or a `rate` come first, since they hold permits. Then comes the kind that runs fewest."""
        able = (kind for kind in self.kinds if kind.ready and self.free_places(kind, self.running))
        return min(able, key=lambda kind: (not kind.is_throttled, kind.running, kind.next_turn), default=None)

    def _sleep(self, wakeup: threading.Lock, keeper: threads.ConnectionKeeper) -> bool:
        """False means that the thread is to end."""
        if wakeup.acquire(timeout=threads.IDLE_SECONDS):
            return True
        keeper.close()
        if wakeup.acquire(timeout=KEEP_THREAD_SECONDS):
            return True
        with self.lock:
            if wakeup in self.sleepers:
                self.sleepers.remove(wakeup)
                return False
        return wakeup.acquire()  # it has just been chosen, and is about to be woken

    def _take_turn(self, kind: JobKind, keeper: threads.ConnectionKeeper) -> bool:
        """Run jobs of one kind for a moment. False means that this thread was given up, and has been replaced."""
        began = now = time.monotonic()
        ready = kind.ready
        done, in_time = 0, True
        while in_time and now - began < TURN_SECONDS and (self.running <= self.capacity or self.is_lending):
            try:
                job = ready.popleft()
            except IndexError:  # another thread may take the last at any moment, so there is no test beforehand
                break
            if now - job.leased_at > LATE_SECONDS:  # the process may have been suspended past its lease
                self.finished.append((job, Result(0)))
                continue
            self.in_progress.add(job)
            try:
                result = self.starter.in_schema(job.run)()
            except BaseException as error:  # such as SystemExit
                result = Result(job.done, error)
            in_time = self._end(job, result)
            done += result.done or 1
            now = time.monotonic()
            if result.error:
                keeper.close()
            if ready and len(ready) == kind.refill_at:
                self.wake_dispatcher.set()
        keeper.after_work(now - began)
        self._free_place(kind, now - began, done, in_time=in_time)
        return in_time
