"""The thread that leases jobs, hands them to the pools, and renews their leases.

It never runs the project's code and never waits for a row lock, so nothing that a job does can hold it up.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from math import ceil, inf
from secrets import token_hex

from motive_django.chart import registry
from motive_django.conf import get_settings
from motive_django.services.step.locking import OUTAGES
from motive_django.services.step.reporting import MESSAGES, log
from motive_django.services.workers import runners, scanner, threads, wakeups
from motive_django.services.workers.effect_jobs import EffectKind
from motive_django.services.workers.messenger import Messenger
from motive_django.services.workers.pools import ASYNC_CAPACITY, AsyncPool, Pool, ThreadPool
from motive_django.services.workers.queues import Queues, job_kinds
from motive_django.services.workers.runners import Job, JobKind, Result
from motive_django.stores import instances, messages, outbox

POLL_SECONDS = 0.1  # between looks for due jobs and messages
SLOW_POLL_SECONDS = 0.9  # between looks for unfinished effects, and tries for the scanner's lease
BUSY_TICK_SECONDS = 0.02  # how long a finished job may wait to be settled
RETRY_SECONDS = 0.5  # after the database has failed twice running
RENEWALS = 3  # in each lease, so that one can be missed
SUSPECTS_TURN_SECONDS = 0.5
MAX_UNSETTLED = 2000  # results that wait to be stored, beyond which nothing more is leased


@dataclass(eq=False)
class Shift:
    """Permission to run jobs on some threads: `motive_worker` gives one for its life, a Celery task one for a slice."""

    threads: int
    until: float = inf  # after this it starts no more jobs
    until_idle: bool = False  # or as soon as nothing is due
    ask_for_help: Callable[[], None] | None = None  # called once, if there is more work than it can start
    began: float = field(default_factory=time.monotonic)
    is_open: bool = True
    left_work: bool = False
    over: threading.Event = field(default_factory=threading.Event)  # its jobs have ended, and are settled


class Dispatcher:
    def __init__(self, queues: Queues, *, single: bool = False, grows: bool = False, listen: bool = False) -> None:
        """`single` promises that there is never more than one thread, and `grows` that asking for help can add some.

        With `listen`, PostgreSQL's NOTIFY wakes it.
        """
        self.queues, self.single, self.grows, self.name = queues, single, grows, token_hex(12)
        self.alarm, self.starter = threading.Event(), threads.Starter()
        self.threads, self.loop = ThreadPool(self.alarm, self.starter), AsyncPool(self.alarm, self.starter)
        self.pools: tuple[Pool, ...] = (self.threads, self.loop)
        self.messenger, self.scanner = Messenger(self.alarm), scanner.Turns(self.alarm, self.starter)
        self.kinds: dict[str, JobKind] = {}
        self.new_shifts: deque[Shift] = deque()
        self.shifts: list[Shift] = []
        self.held: set[Job] = set()  # from the lease until it is settled
        self.delivered: list[Job] = []
        self.unstarted: list[Job] = []
        self.suspects = Suspects()
        self.next_look = self.next_slow_look = self.next_renewal = self.next_tick = 0.0
        self.looked_at = self.worked_at = 0.0
        self.failures, self.ended = 0, False
        self._add_kinds()
        self.own_threads = [
            self.starter.start("dispatcher", self._run, unpooled=True),
            self.starter.start("messenger", self.messenger.run, unpooled=True),
        ]
        if listen:
            listening = partial(wakeups.listen, self._hear, lambda: self.ended)
            self.own_threads.append(self.starter.start("listener", listening, unpooled=True))

    def begin(self, shift: Shift) -> Shift:
        self.new_shifts.append(shift)
        self.alarm.set()
        return shift

    def end(self) -> None:
        """End the worker's threads, once every shift is over. It waits up to a lease for results to be stored."""
        deadline = time.monotonic() + get_settings().LEASE.total_seconds()
        while self.held and time.monotonic() < deadline:
            time.sleep(BUSY_TICK_SECONDS)
        for pool in self.pools:
            pool.end()
        self.ended = self.messenger.ended = True
        self.alarm.set()
        self.messenger.alarm.set()
        for thread in self.own_threads:
            thread.join()

    def _hear(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self.kinds:
                self.kinds[name].has_due_rows = True
            elif name in MESSAGES and None in self.queues:
                self._offer_messages()
        # Commits that follow closely send no notification of their own.
        self.next_look = min(self.next_look, time.monotonic() + 1.5 * wakeups.NOTIFY_GAP)
        self.alarm.set()

    def _run(self) -> None:
        while not self.ended:
            busy = self.held or self.suspects.waiting
            wait = min(self.next_look - time.monotonic(), POLL_SECONDS) if self.shifts else 1.0
            self.alarm.wait(max(min(wait, BUSY_TICK_SECONDS) if busy else wait, self.next_tick - time.monotonic(), 0))
            self.alarm.clear()
            self._open_shifts()
            self._collect()
            if time.monotonic() >= self.next_tick:
                self._use_the_database()
            self._close_shifts()
        if not self.failures:
            self._use_the_database()  # the others may have what it has last reported of each `limit`

    def _use_the_database(self) -> None:
        try:
            self._renew()
            looking = bool(self.shifts) and time.monotonic() >= self.next_look
            if looking:
                self._look_for_jobs()
            self._hand_out()
            self._settle()
            if looking and None in self.queues:
                self._look_for_other_work()
            self.failures = 0
        except Exception as error:
            # What it holds stays in memory. A connection that was merely cut is opened again at once.
            threads.close_connections()
            self.failures += 1
            self.next_tick = time.monotonic() + RETRY_SECONDS * (self.failures > 1)
            if self.failures == 2:
                log.warning("Work waits, as the database failed: %r", error, exc_info=not isinstance(error, OUTAGES))

    def _open_shifts(self) -> None:
        while self.new_shifts:
            self.shifts.append(self.new_shifts.popleft())
            if not any(kind.has_due_rows for kind in self.kinds.values()):
                self.next_look = 0
        self._set_capacity()

    def _set_capacity(self) -> None:
        self.threads.capacity = sum(shift.threads for shift in self.shifts if shift.is_open)
        self.loop.capacity = ASYNC_CAPACITY if self.threads.capacity else 0
        is_working = self.threads.running or self.loop.running or self.scanner.turn
        was_allowed, self.messenger.may_apply = self.messenger.may_apply, bool(self.threads.capacity or is_working)
        if self.messenger.may_apply and not was_allowed:
            self.messenger.alarm.set()  # the last shift may have left it messages

    def _close_shifts(self) -> None:
        now = time.monotonic()
        has_backlog = any(
            kind.ready or (kind.has_due_rows and (self.grows or pool.most_for(kind) > 0))
            for pool in self.pools
            for kind in pool.kinds
        )
        has_backlog |= self.messenger.has_messages or self.messenger.is_behind
        has_backlog |= bool(self.suspects.waiting) or self.scanner.is_unfinished
        is_quiet = len(self.held) == len(self.messenger.blocked) and self.messenger.is_idle and not self.scanner.turn
        is_quiet &= not (self.threads.running or self.loop.running)
        worked_at = max(self.worked_at, self.messenger.worked_at, self.scanner.ended_at)
        for shift in list(self.shifts):
            has_looked = self.looked_at > shift.began
            if has_backlog and shift.ask_for_help and shift.is_open and self.looked_at > shift.began - POLL_SECONDS:
                shift.ask_for_help()
                shift.ask_for_help = None
            if shift.is_open:
                spare = self.threads.capacity - shift.threads
                unneeded = self.threads.running <= spare if spare else is_quiet and self.looked_at > worked_at
                if now >= shift.until or (shift.until_idle and has_looked and unneeded and not has_backlog):
                    shift.is_open, shift.left_work = False, has_backlog
                    self._set_capacity()
                    self.alarm.set()
                elif shift.until_idle and not has_backlog and (not has_looked or (is_quiet and not spare)):
                    self.next_look = 0  # the last job may have left more to do
            if not shift.is_open:
                others = sum(other.threads for other in self.shifts) - shift.threads
                is_stuck = self.failures > 1 and not (self.threads.running or self.loop.running)
                if self.threads.running <= others if others else is_quiet or is_stuck:
                    self.shifts.remove(shift)
                    shift.over.set()

    def _collect(self) -> None:
        """Sort the jobs that have ended by what is still to be done about them."""
        now = time.monotonic()
        for pool in self.pools:
            pool.give_up_overdue(now)
            while pool.finished:
                job, result = pool.finished.popleft()
                self.worked_at, job.is_waiting = now, False
                if not (result.done or result.error):
                    self.unstarted.append(job)
                elif job.needs_only_deleting(result):
                    self.delivered.append(job)
                else:
                    self.messenger.results.append((job, result))
                job.kind.has_due_rows |= bool(job.kind.options.limit)
            for kind in pool.kinds:
                self.unstarted += kind.take_late(now if pool.capacity else inf)
        if not self.threads.capacity:
            self.unstarted += self.suspects.take_all()
        if self.messenger.results:
            self.messenger.alarm.set()
        while self.messenger.settled:
            job = self.messenger.settled.popleft()
            self.held.discard(job)
            job.kind.has_due_rows |= job.rows[0].ordered

    def _add_kinds(self) -> None:
        effects = [EffectKind(name) for name in registry.versions()] if None in self.queues else []
        for kind in (*job_kinds(self.queues), *effects):
            if kind.options.is_async and threads.are_green():
                # Django would take every green thread to be inside the event loop, and refuse their queries.
                log.warning("%s is async, so it is left for a worker without gevent or eventlet.", kind.name)
            elif self.kinds.setdefault(kind.name, kind) is kind:
                (self.loop if kind.options.is_async else self.threads).kinds.append(kind)
        self.outbox_names = [name for name, kind in self.kinds.items() if not isinstance(kind, EffectKind)]
        self.known = len(registry.charts)

    def _look_for_jobs(self) -> None:
        self.looked_at = time.monotonic()
        self.next_look = self.looked_at + POLL_SECONDS
        for name in outbox.due(self.outbox_names, registry.versions()) if self.threads.capacity else ():
            self.kinds[name].has_due_rows = True

    def _look_for_other_work(self) -> None:
        now = time.monotonic()
        is_resting = now < self.messenger.rest_until
        versions = registry.versions()
        if not (self.messenger.has_messages or is_resting) and (
            messages.charts_due(versions) or outbox.receivers("", versions, 1)
        ):
            self._offer_messages()
        is_time = now >= self.next_slow_look
        is_working = self.threads.capacity or self.threads.running or self.loop.running
        if (is_time and is_working) or (self.scanner.is_unfinished and self.threads.capacity):
            self.scanner.begin_if_due()
        if is_time:
            self.next_slow_look = now + SLOW_POLL_SECONDS
            if self.known != len(registry.charts):
                self._add_kinds()
            frozen = instances.frozen()
            for kind in self.kinds.values():
                if isinstance(kind, EffectKind):
                    kind.note_frozen({row.number: row.is_overdue for row in frozen if row.chart == kind.source})
                    if kind.has_due_rows:
                        self.alarm.set()

    def _offer_messages(self) -> None:
        self.messenger.has_messages = True
        self.messenger.alarm.set()

    def _hand_out(self) -> None:
        # A job that has run, but is not settled, would also lapse in a crash.
        is_idle = len(self.held) == len(self.suspects.waiting) + len(self.messenger.blocked)
        if self.threads.capacity and (job := self.suspects.next_to_run(is_idle)):
            self.unstarted.append(job)  # unless its attempt can be counted
            if job.count_attempt():
                job.kind.ready.append(self.unstarted.pop())
                is_idle = False
        may_lease = not self.suspects.holds_others_back(is_idle)
        may_lease &= len(self.messenger.results) + len(self.messenger.blocked) < MAX_UNSETTLED
        for pool in self.pools:
            if may_lease and pool.capacity:
                self._fill(pool, is_idle and self.single and not self.loop.kinds)
            pool.start_ready()

    def _fill(self, pool: Pool, alone: bool) -> None:
        """Share the pool among the kinds that have work, and lease for each what its share can start soon."""
        able = (kind for kind in pool.kinds if kind.has_due_rows and pool.most_for(kind) > 0)
        waiting, unshared = sorted(able, key=lambda kind: kind.next_turn), pool.capacity
        taken = pool.running + sum(1 for kind in pool.kinds if kind.ready and not kind.running)
        for place, kind in enumerate(waiting):
            share = min(ceil(unshared / (len(waiting) - place)), pool.most_for(kind))
            unshared -= share
            if not share or kind.running > share:
                continue
            starts = min(share - kind.running, pool.room_for(kind, taken))
            stock = min((kind.running + starts) * kind.batch, runners.MAX_BATCH) if pool is self.threads else 0
            kind.refill_at = stock // 2
            if (count := starts + stock - len(kind.ready)) > 0 and len(kind.ready) <= kind.refill_at + starts:
                jobs = kind.lease(count, self.name, self._holding(kind), alone=alone, durable=False)
                kind.has_due_rows = len(jobs) == count
                self.held.update(jobs)
                for job in jobs:
                    (self.suspects.waiting if job.must_run_alone else kind.ready).append(job)
                taken += min(len(jobs), starts)
                pool.start_ready()
                if not kind.has_due_rows and len(waiting) > 1:
                    self.alarm.set()  # the others can have what is left of its share
                if jobs and jobs[0].counted and not jobs[0].must_run_alone:
                    self.suspects.note_running(jobs[0])
                    return
                alone &= not jobs

    def _holding(self, kind: JobKind) -> int:
        if not kind.options.limit:
            return 0
        waiting = len(kind.ready) + sum(job.kind is kind for job in self.suspects.waiting)
        return waiting + kind.running + kind.given_up

    def _settle(self) -> None:
        if self.delivered:
            numbers, fences = _leases(self.delivered)
            locked = outbox.held(numbers, fences) if outbox.delete(numbers, fences) < len(numbers) else {}
            for job in self.delivered:
                if job.rows and job.rows[0].number in locked:
                    self.messenger.results.append((job, Result(1)))  # it tries again until the row is free
                    self.alarm.set()
                else:
                    self.held.discard(job)
            self.delivered = []
            if self.suspects.running:
                self.alarm.set()
        while self.unstarted:
            counted = self.unstarted[0].counted
            jobs = [job for job in self.unstarted if job.counted == counted]
            outbox.hand_back(*_leases(jobs), refund=counted)
            self.unstarted = [job for job in self.unstarted if job.counted != counted]
            self.held.difference_update(jobs)
            for job in jobs:
                job.is_waiting = False
                job.kind.note_handed_back(job)
        for kind in self.kinds.values():
            if kind.unconfirmed:
                kind.confirm_starts()
            if kind.reported != (holding := self._holding(kind)):
                kind.report(self.name, holding)

    def _renew(self) -> None:
        if (now := time.monotonic()) >= self.next_renewal:
            lease = get_settings().LEASE
            due = [job for job in self.held if now - job.leased_at > lease.total_seconds() / RENEWALS / 2]
            outbox.extend(*_leases(due), lease)
            for kind in self.kinds.values():
                if kind.reported:
                    kind.report(self.name, self._holding(kind))
            self.scanner.renew()
            self.next_renewal = now + lease.total_seconds() / RENEWALS


class Suspects:
    """Jobs that may be what kills their worker. Each runs alone, so that a crash costs only its own attempt."""

    def __init__(self) -> None:
        self.waiting: deque[Job] = deque()
        self.running: Job | None = None
        self.pause = 1.0  # how long other jobs are held back, for those that are running to end
        self.paused_at = 0.0
        self.turn_began = inf  # since when suspects have had the worker
        self.rest_until = 0.0

    def next_to_run(self, is_idle: bool) -> Job | None:
        """After a turn, other jobs have the worker for as long again. A crash can leave a thousand suspects."""
        now = time.monotonic()
        if is_idle and now - self.turn_began > SUSPECTS_TURN_SECONDS:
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
        self.running, self.pause, self.paused_at = job, 1.0, time.monotonic()
        return job

    def holds_others_back(self, is_idle: bool) -> bool:
        """Slow jobs can keep a worker from ever being idle. The pauses grow until one is long enough."""
        now = time.monotonic()
        if self.running and not is_idle and now - self.paused_at < get_settings().LEASE.total_seconds():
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


def _leases(jobs: Iterable[Job]) -> tuple[list[int], set[str]]:
    leased = [job for job in jobs if job.rows]
    return [row.number for job in leased for row in job.rows], {job.fence for job in leased}
