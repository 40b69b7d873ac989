"""Where jobs run: plain functions on threads, and `async def` ones on an event loop."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async

from motive_django.services.step import reporting
from motive_django.services.workers import threads
from motive_django.services.workers.activities import ActivityJob
from motive_django.services.workers.runners import LATE_SECONDS, TIMED_OUT, Job, JobKind, Result
from motive_django.stores.outbox import LeasedRow

TURN_SECONDS = 0.02  # how long a thread stays with one kind of job before it chooses again
KEEP_THREAD_SECONDS = 30.0
ASYNC_CAPACITY = 1000


class Pool:
    """Runs the jobs that the dispatcher puts in each kind's `ready`, and gives their results in `finished`."""

    def __init__(self, wake_dispatcher: threading.Event, starter: threads.ThreadStarter) -> None:
        self.wake_dispatcher, self.starter = wake_dispatcher, starter
        self.kinds: list[JobKind] = []
        self.capacity = 0
        self.running = 0
        self.in_progress: set[Job] = set()
        self.finished: deque[tuple[Job, Result]] = deque()
        self.lock = threading.Lock()

    def may_start(self, kind: JobKind, running: int) -> int:
        """How many more of a kind may start. The last place is kept for a kind that has none."""
        busy, free = kind.running + kind.given_up, self.capacity - running
        return max(min(free - bool(busy or free > 1), self.max_running(kind) - kind.running), 0)

    def max_running(self, kind: JobKind) -> int:
        """How many of a kind could run if it had the pool to itself."""
        return max(self.capacity - 1, 1) - kind.given_up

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
                if cancel := job.cancel:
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
            wanted = sum(min(len(kind.ready), self.may_start(kind, self.running)) for kind in self.kinds if kind.ready)
            count = max(min(wanted, self.capacity - self.running) - self.waking, 0)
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
        wakeup, woken = threading.Lock(), True
        wakeup.acquire()
        keeper = threads.ConnectionKeeper()
        while True:
            with self.lock:
                if self.ended:
                    return
                self.waking -= woken
                able = (kind for kind in self.kinds if kind.ready and self.may_start(kind, self.running))
                kind = min(able, key=lambda kind: (not kind.is_throttled, kind.running, kind.next_turn), default=None)
                if kind:
                    self.running += 1
                    kind.running += 1
                else:
                    self.sleepers.append(wakeup)
            woken = kind is None
            if not (self._take_turn(kind, keeper) if kind else self._sleep(wakeup, keeper)):
                return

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
        return wakeup.acquire()

    def _take_turn(self, kind: JobKind, keeper: threads.ConnectionKeeper) -> bool:
        """Run jobs of one kind for a moment. False means that this thread was given up, and has been replaced."""
        began = now = time.monotonic()
        done, in_time, ready = 0, True, kind.ready
        while in_time and now - began < TURN_SECONDS and self.running <= self.capacity:
            try:
                job = ready.popleft()
            except IndexError:
                break
            if now - job.leased_at > LATE_SECONDS:  # the process may have been suspended past its lease
                self.finished.append((job, Result(0)))
                continue
            self.in_progress.add(job)
            try:
                result = self.starter.in_schema(job.run)()
            except BaseException as error:  # such as SystemExit
                result = Result(job.done, error)
            in_time, done, now = self._end(job, result), done + (result.done or 1), time.monotonic()
            if result.error:
                keeper.close()
            if len(ready) == kind.refill_at and ready:
                self.wake_dispatcher.set()
        keeper.after_work(now - began)
        self._free_place(kind, now - began, done, in_time=in_time)
        return in_time


class AsyncPool(Pool):
    loop: asyncio.AbstractEventLoop | None = None

    def start_ready(self) -> None:
        jobs = []
        with self.lock:
            for kind in self.kinds:
                for _ in range(min(len(kind.ready), self.may_start(kind, self.running))):
                    self.running += 1
                    kind.running += 1
                    jobs.append(kind.ready.popleft())
        if jobs:
            self.in_progress.update(jobs)
            self._running_loop().call_soon_threadsafe(self._create_tasks, jobs)

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        if self.loop is None:
            self.loop, self.tasks = asyncio.new_event_loop(), set[asyncio.Task[None]]()
            self.helpers = ThreadPoolExecutor(2, "motive-helper", self.starter.set_up)
            self.thread = self.starter.start("loop", partial(self._run_loop, self.loop))
            self.closer = asyncio.run_coroutine_threadsafe(self._close_connections(), self.loop)
        return self.loop

    def _run_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        with asyncio.Runner(loop_factory=lambda: loop):  # which cancels what is left, and closes the loop
            loop.run_forever()

    def end(self) -> None:
        if self.loop:
            self.loop.call_soon_threadsafe(self.loop.stop)
            self.thread.join(threads.IDLE_SECONDS)  # no longer, since a handler may ignore its cancellation
            self.helpers.shutdown(wait=False)

    def _create_tasks(self, jobs: list[Job]) -> None:
        loop = asyncio.get_running_loop()
        for job in jobs:
            task = loop.create_task(self._run(job), context=Context())
            job.cancel = partial(loop.call_soon_threadsafe, task.cancel)
            self.tasks.add(task)  # the loop keeps only a weak reference
            task.add_done_callback(self.tasks.discard)

    async def _run(self, job: Job) -> None:
        began, error = time.monotonic(), None
        try:
            for row in job.rows:
                attempt = self._run_row(job, row)
                # A task of its own gives a later row a new context too.
                error = await (asyncio.create_task(attempt, context=Context()) if job.done else attempt)
                if error or not job.count_success():
                    break
        except asyncio.CancelledError as cancelled:
            error = cancelled
        job.cancel = None
        self._free_place(job.kind, time.monotonic() - began, job.done, in_time=self._end(job, Result(job.done, error)))

    async def _run_row(self, job: Job, row: LeasedRow) -> BaseException | None:
        """It gives an exception instead of raising it, since a SystemExit that left a task would end the loop."""
        is_activity = isinstance(job, ActivityJob)
        try:
            call = await self._off_the_loop(job.prepare, row) if is_activity else job.prepare(row)
            reporting.crash_point("before_handler")
            value = await call()
            reporting.crash_point("after_handler")
            await self._off_the_loop(job.accept, value) if is_activity else job.accept(value)
        except BaseException as error:
            return error
        return None

    async def _off_the_loop(self, fn: Callable[[Any], Any], argument: Any) -> Any:
        """An activity's input and result pass through the chart's own code, which may read the database."""
        call = partial(Context().run, fn, argument)
        return await asyncio.get_running_loop().run_in_executor(self.helpers, threads.call_and_close, call)

    async def _close_connections(self) -> None:
        """Django's async ORM calls all share one thread. No request ends there, so its connection is closed here."""
        await sync_to_async(self.starter.set_up)()
        while True:
            try:
                await asyncio.sleep(threads.IDLE_SECONDS)
            finally:
                await sync_to_async(threads.close_connections)()
