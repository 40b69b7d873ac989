"""The thread that applies messages, and stores the results of jobs that need more than their rows deleted."""

import threading
import time
from collections import deque
from contextvars import Context
from datetime import datetime

from django.db import IntegrityError

from motive_django.chart import registry
from motive_django.chart.compiler import Machine
from motive_django.chart.errors import Refused
from motive_django.services.step import applying, batches, locking, reporting, telling, unapplied
from motive_django.services.step.loaded import LoadedInstance
from motive_django.services.step.outages import OUTAGES
from motive_django.services.step.reporting import log
from motive_django.services.workers import threads
from motive_django.services.workers.runners import Job, Result
from motive_django.stores import instances, messages, outbox, snapshot_store, sql
from motive_django.stores.host import subjects
from motive_django.stores.host.subject_rows import SubjectRow

PAGE = 100  # instances of one chart in one turn
TURN_SECONDS = 0.1  # then the next chart, or the results of jobs, come first
RETRY_SECONDS = 0.05  # for a result whose rows are locked
OUTAGE_SECONDS = 0.5  # before the database is tried again
RETRY_UNREAD_SECONDS = 1.0  # for an instance that this process cannot read, and for a chart whose table is locked


class Sweeps:
    """Goes through each chart's instances that have a message due. It moves on past those that are locked."""

    def __init__(self) -> None:
        # For each sweep under way: the time up to which it goes, and the last instance that it has looked at.
        self.cursors: dict[str, tuple[datetime, messages.Due | None]] = {}
        self.last_receiver = ""  # likewise, for the sweep that moves told events
        # When to try an instance, or a whole chart, again. The rows stay due, so the lag of messages shows the fault.
        self.unread: dict[int | str, float] = {}
        # Work may have come due behind a sweep, so sweeps are repeated until a whole one finds nothing.
        self.must_repeat = False

    def take_turns(self) -> int:
        """Give each chart a turn. Gives how many messages were dealt with."""
        began_midway = self._is_midway
        moved = self._move_told()
        self.unread = {key: until for key, until in self.unread.items() if until > time.monotonic()}
        charts = [chart for chart in messages.charts_due(registry.versions()) if chart not in self.unread]
        self.cursors = {chart: place for chart, place in self.cursors.items() if chart in charts}
        count = moved + sum(self._take_turn(registry.use(registry.charts[chart])) for chart in charts)
        self.must_repeat = bool(count) or (began_midway and self.must_repeat)
        return count

    @property
    def has_more(self) -> bool:
        return self.must_repeat or self._is_midway

    @property
    def _is_midway(self) -> bool:
        return bool(self.cursors or self.last_receiver)

    def _move_told(self) -> int:
        refs = outbox.receivers(self.last_receiver, registry.versions(), telling.RECEIVERS)
        self.last_receiver = refs[-1] if refs else ""
        return telling.move(refs) if refs else 0

    def _take_turn(self, machine: Machine) -> int:
        until, last = self.cursors.pop(machine.name) if machine.name in self.cursors else (sql.now(), None)
        page = messages.due(machine.name, machine.version, until, last, PAGE)
        count, left = Context().run(_apply_batch, machine, [due for due in page if due.number not in self.unread])
        deadline = time.monotonic() + TURN_SECONDS
        for due in left:
            count += Context().run(self._apply_alone, machine, due.number)
            if time.monotonic() > deadline:
                self.cursors[machine.name] = until, due
                return count
        if len(page) == PAGE:
            self.cursors[machine.name] = until, page[-1]
        return count

    def _apply_alone(self, machine: Machine, number: int) -> bool:
        instance = None
        try:
            with sql.worker_atomic():
                instance = locking.lock(machine, {"number": number}, mode="skip")
                return applying.apply_first(instance, by_worker=True)
        except Exception as error:
            if isinstance(error, Refused) and error.code in ("not-found", "version-mismatch"):
                return False  # another process has it, or it is left to one with newer charts
            if instance is None:
                self._put_off(machine, number, error)
                return False
            # Only a foreign key, which SQLite checks at the commit, is the message's own fault. The rest are outages.
            return unapplied.retry_first(instance, error, blocked=not isinstance(error, IntegrityError))

    def _put_off(self, machine: Machine, number: int, error: Exception) -> None:
        retry_at = time.monotonic() + RETRY_UNREAD_SECONDS
        if sql.is_lock_timeout(error):  # locked rows are skipped, so this is a whole table, such as the subject's
            self.unread[machine.name] = retry_at
            return
        instances.lock_free([number])  # if the database itself is down or read-only, this raises too
        self.unread[number] = retry_at
        log.error("Could not read instance number %s of %s.", number, machine.name, exc_info=error)


def _apply_batch(machine: Machine, page: list[messages.Due]) -> tuple[int, list[messages.Due]]:
    """Gives how many messages were applied, and the instances that are left to be tried alone."""
    if not page:
        return 0, []
    try:
        with sql.worker_atomic():
            locked, busy = _lock_free(machine, page)
            applied = batches.apply(locked)
    except Exception as error:
        batches.log_failure(machine.name, error)
        return 0, page
    passed = busy.union(applied)
    return len(applied), [due for due in page if due.number not in passed]


def _lock_free(machine: Machine, page: list[messages.Due]) -> tuple[list[LoadedInstance], set[int]]:
    """Lock the instances that are free. It also gives the numbers of those whose heads another transaction has."""
    rows = {}
    if subject := machine.chart.subject:  # subjects are locked before heads, as in any step
        found = subjects.lock_free(subject, [due.id for due in page])
        rows = {id: SubjectRow(subject, id, row) for id, row in found.items()}
        page = [due for due in page if due.id in rows]
    numbers = {due.number for due in page}
    heads = snapshot_store().read_many(instances.lock_free(numbers))
    reporting.crash_point("after_lock")
    locked = [LoadedInstance(machine, head, rows.get(head.id)) for head in heads if head.chart == machine.name]
    return locked, numbers - {head.number for head in heads}


class Messenger:
    def __init__(self, wake_dispatcher: threading.Event) -> None:
        self.wake_dispatcher, self.wakeup = wake_dispatcher, threading.Event()
        self.results: deque[tuple[Job, Result]] = deque()
        self.blocked: deque[tuple[Job, Result]] = deque()  # results whose rows another transaction has locked
        self.settled: deque[Job] = deque()
        self.may_apply = False
        self.has_messages = False
        self.is_behind = False  # its last turn found messages, so more are likely to be due
        self.is_busy = False
        self.worked_at = 0.0
        self.rest_until = 0.0  # the dispatcher offers no messages before this
        self.retry_at = 0.0  # for the blocked results
        self.ended = False
        self.sweeps = Sweeps()

    @property
    def is_idle(self) -> bool:
        return not (self.results or (self.has_messages and self.may_apply) or self.is_busy)

    def allow(self, may_apply: bool) -> None:
        """Messages are applied only while the worker has a shift, or work that is left from one."""
        was_allowed, self.may_apply = self.may_apply, may_apply
        if may_apply and not was_allowed and self.has_messages:
            self.wakeup.set()

    def offer_messages(self) -> None:
        self.has_messages = True
        self.wakeup.set()

    def run(self) -> None:
        while not self.ended:
            was_woken = self.wakeup.wait(RETRY_SECONDS if self.blocked else threads.MAX_AGE_SECONDS)
            if not (was_woken or self.blocked):
                threads.close_connections()
            self.wakeup.clear()
            self.is_busy = True
            try:
                while self._settle_some() | self._apply_some():  # unlike `or`, this gives both their turn
                    self.worked_at = time.monotonic()
                    self.wake_dispatcher.set()
            except Exception:
                log.exception("The worker could not apply messages. It will try again.")
                threads.close_connections()  # after a failover, it may still answer as a read-only server
                self.has_messages = self.is_behind = False
                self.rest_until = time.monotonic() + OUTAGE_SECONDS
            self.is_busy = False
            self.wake_dispatcher.set()

    def _settle_some(self) -> bool:
        """Store new results and, if it is time, the blocked ones. Gives whether to come back at once."""
        began = time.monotonic()
        retries = len(self.blocked) if began >= self.retry_at else 0
        progress = self._settle_first(self.results, len(self.results))
        progress |= self._settle_first(self.blocked, retries)
        if retries:  # waiting for locks gets at most a fifth of this thread's time
            self.retry_at = time.monotonic() + max(RETRY_SECONDS, 4 * (time.monotonic() - began))
        return progress or bool(self.results)

    def _settle_first(self, results: deque[tuple[Job, Result]], count: int) -> bool:
        deadline = time.monotonic() + TURN_SECONDS
        progress = False
        while count and time.monotonic() < deadline:
            progress |= self._settle(*results.popleft())
            count -= 1
        return progress

    def _settle(self, job: Job, result: Result) -> bool:
        try:
            settled = Context().run(job.settle, result)
        except OUTAGES as error:
            log.warning("The result of a job could not be stored, and will be tried again: %s", type(error).__name__)
            threads.close_connections()
            settled = False
            self.retry_at = time.monotonic() + OUTAGE_SECONDS
        except Exception:
            log.exception("The result of a job could not be stored. It will run again when its lease has lapsed.")
            threads.close_connections()
            settled = True
        if settled:
            self.settled.append(job)
        else:
            self.blocked.append((job, result))
        return settled

    def _apply_some(self) -> bool:
        if not (self.has_messages and self.may_apply):
            return False
        began = time.monotonic()
        self.has_messages = False
        self.sweeps.take_turns()
        self.is_behind = self.sweeps.has_more
        if self.is_behind:
            self.has_messages = True
            return True
        # If some are due all the same, they are locked, and looking at them again and again would take a whole core.
        self.rest_until = time.monotonic() + min(5 * (time.monotonic() - began), 0.5)
        return False
