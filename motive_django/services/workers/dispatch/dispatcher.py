"""The thread that finds due jobs, leases them, and hands them to the pools.

It never runs the project's code and never waits for a row lock, so nothing that a job does can hold it up.
"""

import threading
import time
from collections import deque
from collections.abc import Iterable
from math import ceil, inf
from secrets import token_hex

from motive_django.chart import registry
from motive_django.conf import get_settings
from motive_django.services.step.reporting import MESSAGES, log
from motive_django.services.workers import runners, scanner, threads, wakeups
from motive_django.services.workers.dispatch.event_loop import ASYNC_CAPACITY, AsyncPool
from motive_django.services.workers.dispatch.leases import Leases
from motive_django.services.workers.dispatch.listener import ListeningEvent
from motive_django.services.workers.dispatch.polling import Poller
from motive_django.services.workers.dispatch.pools import Pool, ThreadPool
from motive_django.services.workers.dispatch.shifts import Shift, Shifts, Workload
from motive_django.services.workers.dispatch.suspects import Suspects
from motive_django.services.workers.effect_jobs import EffectKind
from motive_django.services.workers.messenger import Messenger
from motive_django.services.workers.queues import Queues, job_kinds
from motive_django.services.workers.runners import Job, JobKind, Result
from motive_django.stores import instances, messages, outbox, sql

POLL_SECONDS = 0.1  # between looks for due jobs and messages
SLOW_POLL_SECONDS = 0.9  # between looks for unfinished effects, and tries for the scanner's lease
BUSY_TICK_SECONDS = 0.02  # how long a finished job may wait to be settled
RETRY_SECONDS = 0.5  # after the database has failed twice in a row
RENEWALS = 3  # in each lease, so that one can be missed
MAX_UNSETTLED = 2000  # results that wait to be stored, beyond which nothing more is leased


class Dispatcher:
    def __init__(self, queues: Queues, *, single: bool = False, grows: bool = False, listen: bool = False) -> None:
        """`single` says that the shifts never give more than one thread, and `grows` that asking for help can add some.

        With `listen`, PostgreSQL's NOTIFY wakes it.
        """
        self.queues, self.single, self.grows, self.name = queues, single, grows, token_hex(12)
        self.wakeup = ListeningEvent(self._notified) if listen and sql.is_postgres() else threading.Event()
        self.starter = threads.ThreadStarter()
        self.threads, self.loop = ThreadPool(self.wakeup, self.starter), AsyncPool(self.wakeup, self.starter)
        self.effects = ThreadPool(self.wakeup, self.starter)  # so that no handler can keep a charge waiting
        self.pools: tuple[Pool, ...] = (self.effects, self.threads, self.loop)
        self.messenger, self.scanner = Messenger(self.wakeup), scanner.ScannerTurns(self.wakeup, self.starter)
        self.shifts, self.leases, self.suspects = Shifts(), Leases(), Suspects()
        self.kinds: dict[str, JobKind] = {}
        self.poller = Poller(self.kinds)
        self.woken_for: deque[str] = deque(maxlen=1000)  # names from wake-ups; a look finds any that are dropped
        self.next_look = self.next_slow_look = self.next_renewal = self.retry_at = 0.0
        self.looked_at = self.worked_at = 0.0
        self.failures = 0  # of the database, in a row
        self.ended = False
        self._add_kinds()
        self.own_threads = [
            self.starter.start("dispatcher", self._run, unpooled=True),
            self.starter.start("messenger", self.messenger.run, unpooled=True),
        ]

    def begin(self, shift: Shift, names: Iterable[str] = ()) -> Shift:
        """`names` are those of the work that is likely to be due."""
        self.shifts.new.append(shift)
        self.woken_for.extend(names)
        self.wakeup.set()
        return shift

    def end(self) -> None:
        """End the worker's threads, once every shift is over. It waits up to a lease for results to be stored."""
        deadline = time.monotonic() + get_settings().LEASE.total_seconds()
        while self.leases.held and time.monotonic() < deadline:
            time.sleep(BUSY_TICK_SECONDS)
        for pool in self.pools:
            pool.end()
        self.ended = self.messenger.ended = True
        self.wakeup.set()
        self.messenger.wakeup.set()
        for thread in self.own_threads:
            thread.join()
        if isinstance(self.wakeup, ListeningEvent):
            self.wakeup.close()

    def _notified(self, names: Iterable[str]) -> None:
        self.woken_for.extend(names)
        # Commits that follow closely send no notification of their own.
        self.next_look = min(self.next_look, time.monotonic() + 1.5 * wakeups.NOTIFY_GAP)
        self.wakeup.set()

    def _run(self) -> None:
        while not self.ended:
            self.wakeup.wait(self._seconds_to_wait())
            self.wakeup.clear()
            if self.shifts.admit_new() and not any(kind.has_due_rows for kind in self.kinds.values()):
                self.next_look = 0
            self._set_capacity()
            self._collect_results()
            if time.monotonic() >= self.retry_at:
                self._lease_and_settle()
            self._review_shifts()
        if not self.failures:
            self._lease_and_settle()  # this gives its part of each `limit` back to the other workers

    def _seconds_to_wait(self) -> float:
        now = time.monotonic()
        wait = min(self.next_look - now, POLL_SECONDS) if self.shifts.present else 1.0
        return max(min(wait, BUSY_TICK_SECONDS) if self.leases.held else wait, self.retry_at - now, 0)

    def _lease_and_settle(self) -> None:
        try:
            self._renew()
            is_looking = bool(self.shifts.present) and time.monotonic() >= self.next_look
            if self._note_wakeups() or not is_looking:
                self._start_jobs()  # before the look, which would delay this work by a query
            if is_looking:
                self._look_for_jobs()
                self._start_jobs()
            self._settle()
            if is_looking and None in self.queues:
                self._look_for_messages_and_effects()
            self.failures = 0
        except Exception:
            # What it holds stays in memory. A connection that was only cut is opened again at once.
            threads.close_connections()
            self.failures += 1
            self.next_look = 0  # notifications are lost with the connection
            self.retry_at = time.monotonic() + RETRY_SECONDS * (self.failures > 1)
            if self.failures == 2:
                log.warning("Work waits, as the database failed.", exc_info=True)

    @property
    def _is_running_jobs(self) -> bool:
        return any(pool.running for pool in self.pools)

    def _set_capacity(self) -> None:
        now = time.monotonic()
        self.threads.capacity = self.effects.capacity = self.shifts.open_threads
        self.loop.capacity = ASYNC_CAPACITY if self.threads.capacity and not self.loop.is_blocked else 0
        slow = [] if self.shifts.open_threads else [job for pool in self.pools for job in pool.slow_jobs(now)]
        is_overtime = self.shifts.is_in_overtime(min((job.leased_at for job in slow), default=inf))
        for pool in self.pools:
            pool.is_lending = is_overtime or pool.is_full_of_slow_jobs(now)
        self.loop.is_lending &= not self.loop.is_blocked
        self.messenger.allow(bool(self.threads.capacity or self._is_running_jobs or self.scanner.turn))

    def _review_shifts(self) -> None:
        load = self._workload()
        self.shifts.ask_for_help(load)
        if self.shifts.close_unneeded(load):
            self.next_look = 0
        if self.shifts.open_threads != self.threads.capacity:
            self._set_capacity()
            self.wakeup.set()
        self.shifts.end_closed(load)

    def _workload(self) -> Workload:
        messenger, is_running = self.messenger, self._is_running_jobs
        has_jobs = bool(self.suspects.waiting) or any(
            kind.ready or (kind.has_due_rows and (self.grows or pool.max_running(kind) > 0))
            for pool in self.pools
            for kind in pool.kinds
        )
        is_settled = len(self.leases.held) == len(messenger.blocked)
        return Workload(
            busy_threads=max(self.threads.running, self.effects.running),
            has_backlog=has_jobs or messenger.has_messages or messenger.is_behind or self.scanner.is_unfinished,
            is_quiet=is_settled and messenger.is_idle and not self.scanner.turn and not is_running,
            is_stuck=self.failures > 1 and not is_running,
            looked_at=self.looked_at,
            worked_at=max(self.worked_at, messenger.worked_at, self.scanner.ended_at),
        )

    def _collect_results(self) -> None:
        now, leases = time.monotonic(), self.leases
        for pool in self.pools:
            pool.give_up_overdue(now)
            while pool.finished:
                self.worked_at = now
                self._collect(*pool.finished.popleft())
            for kind in pool.kinds:
                leases.unstarted += kind.take_late(now if pool.is_open else inf)
        if not self.threads.is_open:
            leases.unstarted += self.suspects.take_all()
        if self.messenger.results:
            self.messenger.wakeup.set()
        while self.messenger.settled:
            job = self.messenger.settled.popleft()
            leases.held.discard(job)
            if job.rows[0].ordered:
                job.kind.has_due_rows = True
                self.poller.reset()

    def _collect(self, job: Job, result: Result) -> None:
        """Sort a job that has ended by what is still to be done about it."""
        job.is_waiting = False
        if not (result.done or result.error):
            self.leases.unstarted.append(job)
        elif job.needs_only_deleting(result):
            self.leases.delivered.append(job)
        else:
            self.messenger.results.append((job, result))
        job.kind.has_due_rows |= bool(job.kind.options.limit)

    def _add_kinds(self) -> None:
        effects = [EffectKind(name) for name in registry.versions()] if None in self.queues else []
        for kind in (*job_kinds(self.queues), *effects):
            if kind.options.is_async and threads.are_greenlets():
                # Django would take every green thread to be inside the event loop, and refuse their queries.
                log.warning("%s is async, so it is left for a worker without gevent or eventlet.", kind.name)
            elif self.kinds.setdefault(kind.name, kind) is kind:
                on_threads = self.effects if kind.job.runs_effects else self.threads
                (self.loop if kind.options.is_async else on_threads).kinds.append(kind)
        self.outbox_names = [name for name, kind in self.kinds.items() if not isinstance(kind, EffectKind)]
        self.known_charts = len(registry.charts)

    def _note_wakeups(self) -> bool:
        names = [self.woken_for.popleft() for _ in range(len(self.woken_for))]
        for name in names:
            if name in self.kinds:
                self.kinds[name].has_due_rows = True
            elif name in MESSAGES and None in self.queues:
                self.messenger.offer_messages()
        return bool(names)

    def _look_for_jobs(self) -> None:
        self.looked_at = time.monotonic()
        self.next_look = self.looked_at + POLL_SECONDS
        may_end = any(shift.until_idle for shift in self.shifts.present)
        for name in self.poller.due(self.outbox_names, whole=may_end) if self.threads.is_open else ():
            self.kinds[name].has_due_rows = True

    def _look_for_messages_and_effects(self) -> None:
        """The scanner's turn and unfinished effects are looked for less often than messages."""
        now, versions = time.monotonic(), registry.versions()
        may_offer = not self.messenger.has_messages and now >= self.messenger.rest_until
        if may_offer and (messages.charts_due(versions) or outbox.receivers("", versions, 1)):
            self.messenger.offer_messages()
        is_time = now >= self.next_slow_look
        may_scan = self.threads.capacity or self._is_running_jobs
        if (is_time and may_scan) or (self.scanner.is_unfinished and self.threads.capacity):
            self.scanner.begin_if_due()
        if is_time:
            self.next_slow_look = now + SLOW_POLL_SECONDS
            if self.known_charts != len(registry.charts):
                self._add_kinds()
            frozen = instances.frozen()
            for kind in self.kinds.values():
                if isinstance(kind, EffectKind):
                    kind.note_frozen({row.number: row.is_overdue for row in frozen if row.chart == kind.source})
                    if kind.has_due_rows:
                        self.wakeup.set()

    def _start_jobs(self) -> None:
        if self.threads.capacity and (job := self.suspects.next_to_run(self._is_idle)):
            self.leases.unstarted.append(job)  # it goes back unless its attempt can be counted
            if job.count_attempt():
                job.kind.ready.append(self.leases.unstarted.pop())
        may_lease = not self.suspects.holds_others_back(self._is_idle)
        may_lease &= len(self.messenger.results) + len(self.messenger.blocked) < MAX_UNSETTLED
        for pool in self.pools:
            if may_lease and pool.is_open:
                is_only_thread = self.single and pool is self.threads and not self.loop.kinds
                self._fill(pool, alone=is_only_thread and self._is_idle)
            pool.start_ready()

    @property
    def _is_idle(self) -> bool:
        """A job that has run, but is not settled, would also lapse in a crash."""
        return len(self.leases.held) == len(self.suspects.waiting) + len(self.messenger.blocked)

    def _fill(self, pool: Pool, *, alone: bool) -> None:
        """Share the pool among the kinds that have work, and lease for each what its share can start soon."""
        due = (kind for kind in pool.kinds if kind.has_due_rows and pool.max_running(kind) > 0)
        waiting = sorted(due, key=lambda kind: kind.next_turn)
        unassigned = max(pool.capacity, len(waiting)) if pool.is_lending else pool.capacity
        taken = pool.running + sum(1 for kind in pool.kinds if kind.ready and not kind.running)
        for place, kind in enumerate(waiting):
            share = min(ceil(unassigned / (len(waiting) - place)), pool.max_running(kind))
            unassigned -= share
            if not share or kind.running > share:
                continue
            starts = min(share - kind.running, pool.free_places(kind, taken))
            ahead = min((kind.running + starts) * kind.batch, runners.MAX_BATCH) if pool is self.threads else 0
            kind.refill_at = ahead // 2
            if (count := starts + ahead - len(kind.ready)) > 0 and len(kind.ready) <= kind.refill_at + starts:
                jobs = kind.lease(count, self.name, self._limit_used(kind), alone=alone, durable=False)
                kind.has_due_rows = len(jobs) == count or runners.is_full_batch(jobs)
                self.leases.held.update(jobs)
                for job in jobs:
                    (self.suspects.waiting if job.must_run_alone else kind.ready).append(job)
                taken += min(len(jobs), starts)
                pool.start_ready()
                if not kind.has_due_rows and len(waiting) > 1:
                    self.wakeup.set()  # the others can have what is left of its share
                if jobs and jobs[0].counted and not jobs[0].must_run_alone:
                    self.suspects.note_running(jobs[0])
                    return
                alone &= not jobs

    def _limit_used(self, kind: JobKind) -> int:
        """How much of a kind's `limit` this worker uses."""
        if not kind.options.limit:
            return 0
        waiting = len(kind.ready) + sum(job.kind is kind for job in self.suspects.waiting)
        return waiting + kind.running + kind.given_up

    def _settle(self) -> None:
        if self.leases.delivered:
            locked = self.leases.delete_delivered()
            self.messenger.results += [(job, Result(1)) for job in locked]  # it tries again until their rows are free
            if locked or self.suspects.running:
                self.wakeup.set()
        if self.leases.unstarted:
            self.poller.reset()
        self.leases.hand_back_unstarted()
        for kind in self.kinds.values():
            if kind.is_throttled:
                kind.confirm_starts()
                if kind.reported != (holding := self._limit_used(kind)):
                    kind.report(self.name, holding)

    def _renew(self) -> None:
        if (now := time.monotonic()) >= self.next_renewal:
            gap = get_settings().LEASE.total_seconds() / RENEWALS
            self.leases.renew(taken_before=now - gap / 2)
            for kind in self.kinds.values():
                if kind.reported:
                    kind.report(self.name, self._limit_used(kind))
                kind.report_if_stalled()
            self.scanner.renew()
            self.next_renewal = now + gap
