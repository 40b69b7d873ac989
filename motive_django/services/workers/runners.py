"""The jobs that workers run: intents, activities and unfinished effects. Each is leased, run, and then settled."""

import json
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from inspect import iscoroutine
from math import inf
from typing import Any, NamedTuple

from motive_django.chart import codec, registry
from motive_django.chart.compiler import Machine
from motive_django.chart.definition import SYSTEM, Actor, Call, Event, Ref, Snapshot, deep_copy, handlers, name_of
from motive_django.chart.definition.effects import EFFECT_TIMEOUT
from motive_django.chart.definition.handlers import Activity, Delivery, Handler, Options
from motive_django.chart.errors import BadField, Refused, printable
from motive_django.chart.fold import upgrades
from motive_django.chart.fold.run import Run
from motive_django.conf import get_settings
from motive_django.services.effects import recovery
from motive_django.services.step import locking, mailbox, reporting, requests
from motive_django.services.step.commit import store_upgrade
from motive_django.services.step.locking import LoadedInstance
from motive_django.stores import outbox, permits
from motive_django.stores.outbox import LeasedRow

Queues = Collection[str | None]  # None is the default queue, which also has the messages, the effects and the scanner

BATCH_SECONDS = 0.05  # how much work is leased ahead for each thread, and so what a crash can make a worker repeat
MAX_BATCH = 1000
LATE_SECONDS = 0.25  # a row that has not started this long after its lease goes back, for any worker to take
MAX_LAPSES = 2  # a job whose lease has lapsed this often may be what kills its process, so it runs alone
RATE_MARGIN = timedelta(milliseconds=50)  # for the time between a job's lease and its start
MAX_REASON = 1000  # characters of an exception's text in a `failed` event


class Result(NamedTuple):
    """How many of a job's rows succeeded, and the exception of the next one."""

    done: int
    error: BaseException | None = None


class Job:
    """One row of the outbox, or several ordered intents of one instance, which run one after the other."""

    done = 0
    deadline = inf  # when the present row has had its `timeout`
    given_up = False
    cancel: Callable[[], object] | None = None

    def __init__(self, kind: "JobKind", rows: list[LeasedRow], fence: str, counted: bool) -> None:
        self.kind, self.rows, self.fence = kind, rows, fence
        self.counted = counted  # the first row's `attempts` includes this one, so a crash would cost an attempt
        self.leased_at = time.monotonic()

    def prepare(self, row: LeasedRow) -> Callable[[], Any]:
        """The call into the project's code. This also sets the deadline."""
        raise NotImplementedError

    def accept(self, result: Any) -> None:
        """Take what that call gave. An exception here makes the attempt a failure."""
        if iscoroutine(result):
            result.close()
            raise TypeError("The function gave a coroutine, which nothing awaits. Declare it with `async def`.")

    def run(self, wrap: Callable[[Callable[[], Any]], Any] | None = None) -> Result:
        try:
            for row in self.rows:
                call = self.prepare(row)
                reporting.crash_point("before_handler")
                result = wrap(call) if wrap else call()
                reporting.crash_point("after_handler")
                self.accept(result)
                if not self.go_on():
                    break
        except Exception as error:
            return Result(self.done, error)
        return Result(self.done)

    def go_on(self) -> bool:
        """Count a row that succeeded. A run of ordered intents ends early if it is slower than was expected."""
        self.done += 1
        return self.done < len(self.rows) and not self.given_up and time.monotonic() - self.leased_at < LATE_SECONDS

    def attempt(self, row: LeasedRow) -> int:
        return row.attempts + (not self.counted or row is not self.rows[0])

    @property
    def must_run_alone(self) -> bool:
        return bool(self.rows) and (self.rows[0].lapses or 0) >= MAX_LAPSES

    def count_attempt(self) -> bool:
        """Count the attempt before it starts, since a crash can now only be this job's fault."""
        if not self.counted and outbox.count_attempt(self.rows[0].number, self.fence):
            self.counted, self.rows[0] = True, self.rows[0]._replace(attempts=self.rows[0].attempts + 1)
        self.leased_at = time.monotonic()
        return self.counted

    def needs_only_deleting(self, result: Result) -> bool:
        return result.error is None and not self.rows[0].ordered

    def settle(self, result: Result) -> bool:
        """Store the result. False means that a row is locked, and that this must be tried again."""
        first, numbers = self.rows[0], [row.number for row in self.rows]
        with locking.atomic():
            # Under the head's lock, no step can add an ordered intent or cancel an activity unseen.
            needs_head = first.ordered or first.state is not None
            try:
                instance = locking.lock(None, {"number": first.instance_id}, mode="skip") if needs_head else None
            except Refused:
                return not outbox.held([first.number], [self.fence])
            states = outbox.held(numbers, [self.fence], lock=True)
            if len(states) < len(numbers) and len(states) < len(outbox.held(numbers, [self.fence])):
                return False
            if first.number not in states:
                self.store_too_late(result)
                return True
            self.store(result, instance, states[first.number])
            if first.ordered:
                outbox.promote(first.instance_id)
        return True

    def store(self, result: Result, instance: LoadedInstance | None, state: str | None) -> None:
        done, rest = self.rows[: result.done], self.rows[result.done :]
        outbox.delete([row.number for row in done], [self.fence])
        if result.error and rest:
            self.fail(rest.pop(0), result.error, self.kind.options.attempts)
        outbox.hand_back([row.number for row in rest], [self.fence])

    def store_too_late(self, result: Result) -> None:
        """The row was cancelled, or another worker has taken it over."""

    def fail(self, row: LeasedRow, error: BaseException, attempts: int) -> None:
        """Try the row again after a back-off or, after its last attempt, leave it to an operator."""
        attempt = self.attempt(row)
        final = attempt >= attempts
        outbox.fail(row.number, self.fence, min(attempt, attempts), None if final else handlers.backoff(attempt))
        reporting.record(row.chart, row.ref, "intent-exhausted" if final else "intent-failed", error, target=row.key)

    def start_clock(self, row: LeasedRow, timeout: timedelta, attempts: int) -> None:
        if self.attempt(row) > attempts:
            raise RuntimeError("Its worker died during its last attempt.")
        self.deadline = time.monotonic() + timeout.total_seconds()


class IntentJob(Job):
    def prepare(self, row: LeasedRow) -> Callable[[], Any]:
        handler: Handler = self.kind.source
        self.start_clock(row, handler.options.timeout, handler.options.attempts)
        ref, id, owner = row.identity.split(" ", 2)
        delivery = Delivery(row.key, self.attempt(row), row.chart, Ref(ref), id, Actor.from_key(owner), row.position)
        return partial(handler.fn, codec.restore(handler.intent, row.payload), delivery)


class ActivityJob(Job):
    """Its outcome returns to the instance as a message."""

    activity: Activity | None = None
    outcome: requests.Request | None = None
    moves_to: str | None = None  # the kind that it really is, if its row has the name of another

    def prepare(self, row: LeasedRow) -> Callable[[], Any]:
        machine: Machine = self.kind.source
        task, state = json.loads(row.payload), row.state
        if row.version != machine.version:
            with locking.atomic():
                store_upgrade(locking.lock(machine, {"number": row.instance_id}))
                state = outbox.held([row.number], [self.fence]).get(row.number)
        node = machine.nodes.get(state) if state is not None else None
        index = upgrades.find_slot(node, "activity", task) if node else None
        if node is None or index is None:
            return self.kind.nothing
        activity = node.activities[index]
        if (name := activity.outbox_name(machine.name)) != self.kind.name:
            self.moves_to = name
            return self.kind.nothing
        config, context = locking.restore(machine, task["version"], task["state"], "", task["context"])
        event = None
        with suppress(KeyError, Refused):  # a timer, the start, or an event that a deploy has changed since
            event = codec.restore(machine.events[task["event"]], task["payload"])
        ref, id, key = row.identity.split(" ", 2)
        owner, actor = Actor.from_key(key), Actor.from_key(task["actor"])
        self.activity = activity
        self.entry = Snapshot(machine.name, machine.version, config.state, context, id=id, ref=Ref(ref), owner=owner)
        # A worker's crash is not a failed result, so it is tried again even if one exception would end the activity.
        self.start_clock(row, activity.options.timeout, max(activity.options.attempts, handlers.ATTEMPTS))
        call = Call(row.key, Ref(ref), id, owner, actor, deep_copy(context), event, self.attempt(row))
        return partial(activity.fn, call)

    def accept(self, result: Any) -> None:
        super().accept(result)
        if self.activity and (event := _done_event(self.activity, result)):
            outcome = requests.of_event(self.kind.source, event, SYSTEM)
            self._require_storable(outcome.event)
            self.outcome = outcome

    def _require_storable(self, event: Event) -> None:
        """A result that the chart cannot store is the activity's failure. Other errors are left to its message."""
        machine, entry = self.kind.source, self.entry
        # The snapshot from which the activity began needs no query, so the present one is read only if that fails.
        if _storage_error(lambda: Run(machine, entry, host=locking.DatabaseHost(machine, entry.id, entry.ref)), event):
            key = {"number": self.rows[0].instance_id}
            if error := _storage_error(lambda: locking.read(machine, key, SYSTEM).run(SYSTEM), event):
                raise error

    def needs_only_deleting(self, result: Result) -> bool:
        return bool(self.activity) and result.error is None and self.outcome is None

    def store(self, result: Result, instance: LoadedInstance | None, state: str | None) -> None:
        row, activity, error = self.rows[0], self.activity, result.error
        outcome = None if error else self.outcome
        if self.moves_to:
            outbox.hand_back([row.number], [self.fence], refund=self.counted, name=self.moves_to)
            return
        if error:
            attempts = activity.options.attempts if activity else handlers.ATTEMPTS
            failed = _failed_event(activity, error) if activity and self.attempt(row) >= attempts else None
            if failed is None:
                self.fail(row, error, attempts)
                return
            reporting.record(row.chart, row.ref, "activity-failed", error, target=row.key)
            outcome = requests.of_event(self.kind.source, failed, SYSTEM)
        elif activity is None:
            why = "An activity was dropped: its state was left, or the chart no longer has it."
            reporting.record(row.chart, row.ref, "stale", why, target=row.key)
        outbox.delete([row.number], [self.fence])
        if outcome and instance:
            mailbox.add_message(LoadedInstance(self.kind.source, instance.head), outcome, instance.head.now, state)

    def store_too_late(self, result: Result) -> None:
        if self.outcome and not result.error:
            row, why = self.rows[0], "An activity ended after its state was left, or after it was taken over."
            reporting.record(row.chart, row.ref, "stale", why, target=row.key, content=self.outcome.payload)


class EffectJob(Job):
    """Carries on a send that its sender left unfinished. Its claim is its lease, so it has no row in the outbox."""

    def __init__(self, kind: "EffectKind", instance: int) -> None:
        super().__init__(kind, [], "", False)
        self.instance, self.next_looks = instance, kind.next_looks

    def run(self, wrap: Callable[[Callable[[], Any]], Any] | None = None) -> Result:
        self.deadline = time.monotonic() + EFFECT_TIMEOUT.total_seconds()
        wait = recovery.recover(self.instance)
        self.next_looks[self.instance] = time.monotonic() + min(wait, recovery.LONGEST_WAIT).total_seconds()
        return Result(1)

    def needs_only_deleting(self, result: Result) -> bool:
        return True


class JobKind:
    """All the jobs of one handler or activity, and how this process has been getting on with them."""

    def __init__(self, name: str, job: type[Job], source: Any, options: Options) -> None:
        self.name, self.job, self.source, self.options = name, job, source, options
        self.is_throttled = bool(options.limit or options.rate)
        self.has_due_rows = False
        self.ready: deque[Job] = deque()  # leased, and waiting for a thread
        self.refill_at = 0  # the length of `ready` at which the dispatcher leases more
        self.running = 0
        self.given_up = 0  # past their timeout, but still running
        self.seconds = inf  # what one job has taken lately
        self.next_turn = 0.0  # after it has held a thread, other kinds come first for as long again
        self.reported = 0  # how many the other workers have been told that this one runs

    @property
    def nothing(self) -> Callable[[], Any]:
        """A call for a job that turns out to have nothing to run."""
        return _do_nothing_async if self.options.is_async else lambda: None

    @property
    def batch(self) -> int:
        """How many jobs one thread gets through in BATCH_SECONDS."""
        return 0 if self.is_throttled else int(min(BATCH_SECONDS / self.seconds + 0.5, MAX_BATCH))

    def take_late(self, now: float) -> Iterator[Job]:
        with suppress(IndexError):  # a thread has just taken the last
            while now - self.ready[0].leased_at > LATE_SECONDS:
                yield self.ready.popleft()

    def note_handed_back(self, job: Job) -> None:
        self.has_due_rows = True

    def note_time(self, seconds: float, jobs: int) -> None:
        if not jobs:
            return
        each = max(seconds / jobs, 1e-6)
        self.seconds = each if self.seconds == inf else max(each, (each + self.seconds) / 2)
        self.next_turn = time.monotonic() + seconds

    def lease(self, count: int, worker: str, holding: int = 0, *, alone: bool, durable: bool = True) -> list[Job]:
        """Lease up to `count` jobs, as far as `limit` and `rate` allow. `holding` is how many this worker has."""
        if not self.is_throttled:
            return self._lease(count, alone, durable)
        limit, rate = self.options.limit, self.options.rate
        with locking.atomic():
            if not permits.try_lock(self.name):
                return []
            if limit:
                count = min(count, limit - holding - permits.used(f"limit:{self.name}", worker))
            if rate:
                count = min(count, rate.starts - permits.used(f"rate:{self.name}"))
            jobs = self._lease(count, alone, True) if count > 0 else []
            if jobs:
                self.report(worker, holding + len(jobs))
            if jobs and rate:
                permits.hold(f"rate:{self.name}", jobs[0].fence, len(jobs), rate.period + RATE_MARGIN)
        return jobs

    def report(self, worker: str, holding: int) -> None:
        """Tell the other workers how much of the `limit` this one uses. That lapses with the leases."""
        if self.options.limit:
            permits.hold(f"limit:{self.name}", worker, holding, get_settings().LEASE)
            self.reported = holding

    def _lease(self, count: int, alone: bool, durable: bool) -> list[Job]:
        versions = registry.versions()
        fence, rows = outbox.lease(self.name, count, get_settings().LEASE, versions, alone=alone, durable=durable)
        jobs = [self.job(self, [row], fence, alone and len(rows) == 1) for row in rows]
        if (room := self.batch // max(len(rows), 1) - 1) > 0:
            for job in jobs:
                if job.rows[0].ordered and not job.rows[0].lapses:
                    job.rows += outbox.lease_followers(job.rows[0], self.name, fence, room, versions[job.rows[0].chart])
        return jobs


class EffectKind(JobKind):
    """The unfinished sends of one chart."""

    def __init__(self, chart: str) -> None:
        super().__init__(f"effects:{chart}", EffectJob, chart, Options())
        self.next_looks: dict[int, float] = {}  # for each frozen instance, when its claim is next worth a look

    @property
    def batch(self) -> int:
        return 0

    def note_handed_back(self, job: Any) -> None:
        self.next_looks[job.instance] = 0

    def note_frozen(self, overdue: Mapping[int, bool]) -> None:
        now = time.monotonic()
        for instance in list(self.next_looks):
            if instance not in overdue:
                self.next_looks.pop(instance, None)
        for instance, is_overdue in overdue.items():
            self.next_looks.setdefault(instance, now if is_overdue else now + 0.5)  # most senders are done by then
        self.has_due_rows = any(moment <= now for moment in self.next_looks.copy().values())

    def lease(self, count: int, worker: str, holding: int = 0, *, alone: bool, durable: bool = True) -> list[Job]:
        now, looks = time.monotonic(), self.next_looks.copy()
        chosen = sorted((instance for instance in looks if looks[instance] <= now), key=looks.__getitem__)[:count]
        self.next_looks.update(dict.fromkeys(chosen, now + EFFECT_TIMEOUT.total_seconds()))
        return [EffectJob(self, instance) for instance in chosen]


def job_kinds(queues: Queues) -> Iterator[JobKind]:
    """The handlers and activities of these queues."""
    for name, handler in list(handlers.registered.items()):
        if handler.options.queue in queues:
            yield JobKind(name, IntentJob, handler, handler.options)
    for machine in map(registry.use, list(registry.charts.values())):
        for name, options in machine.activity_options.items():
            if options.queue in queues:
                yield JobKind(name, ActivityJob, machine, options)


def queue_of_each() -> dict[str, str | None]:
    """The queue of each name in the outbox, and of the messages."""
    found = {name: handler.options.queue for name, handler in handlers.registered.items()}
    for machine in map(registry.use, list(registry.charts.values())):
        found |= {name: options.queue for name, options in machine.activity_options.items()}
    return found | reporting.MESSAGES


def all_queues() -> set[str | None]:
    return set(queue_of_each().values())


async def _do_nothing_async() -> None:
    pass


def _done_event(activity: Activity, result: Any) -> Event | None:
    if isinstance(result, Event):
        return result
    if activity.done is None:
        return None
    fields = list(activity.done.model_fields)
    if result is None or not fields:
        return activity.done()
    return codec.build(activity.done, result if isinstance(result, Mapping) else {fields[0]: result})


def _failed_event(activity: Activity, error: BaseException) -> Event | None:
    """It gets the exception's text or, if its field cannot hold that, as much as it can."""
    if activity.failed:
        names = activity.failed.model_fields.keys() & set(handlers.FAILURE_FIELDS)
        for text in (printable(str(error)[:MAX_REASON]), name_of(type(error)), ""):
            with suppress(Refused):
                return codec.build(activity.failed, dict.fromkeys(names, text))
    return None


def _storage_error(begin: Callable[[], Run], event: Event) -> BaseException | None:
    try:
        run = begin()
        run.fire(event)
        run.encode(None)
    except Refused as refusal:
        if isinstance(refusal.__cause__, BadField):
            return refusal.__cause__
        if refusal.code in ("invalid-input", "invalid-context", "malformed", "too-large"):
            return refusal
    except locking.OUTAGES:
        pass  # the activity has succeeded, and must not run again for this
    return None
