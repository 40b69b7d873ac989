"""The jobs, defined once: what is timed and what must be true afterwards. A contender fills in the calls."""

import os
import random
import struct
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

from tests.support.servers import wait_until

# Every library's worker gets this many processes, or tasks at once.
CONCURRENCY = 2


def form(kilobytes: int) -> dict[str, str]:
    """Form input of that size as JSON. The values are random, so that PostgreSQL cannot compress it away."""
    source = random.Random(0)
    return {f"field_{number:04}": source.randbytes(23).hex() for number in range(16 * kilobytes)}


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"The contender did not do its job: found {found}, wanted {wanted}.")


class Job:
    """One client of one contender. The harness calls `start`, then `round` many times, then `check`."""

    def __init__(self, *, client: int, key: int, kilobytes: int) -> None:
        self.client = client
        self.key = key
        self.context = {"count": 0, "form": form(kilobytes)}
        self.cleanup = ExitStack()

    def start(self) -> None:
        if self.client == 0:
            self.install()
        self.connect()
        if self.client == self.key:
            self.create()

    def install(self) -> None:
        """Make the tables. Only the first client does."""

    def connect(self) -> None:
        """Set up what each client needs."""

    def create(self) -> None:
        """Make the instance `self.key`. Of the clients that share it, only one does."""

    def prepare(self, count: int) -> list:
        """Give the argument of each call of a round. This is not timed."""
        return list(range(count))

    def call(self, argument) -> None:
        raise NotImplementedError

    def round(self, count: int) -> dict:
        arguments = self.prepare(count)
        # The monotonic clock is the machine's, so the harness can compare these across processes.
        began = time.monotonic()
        for argument in arguments:
            self.call(argument)
        return {"began": began, "ended": time.monotonic()}

    def check(self, total: int) -> None:
        """Raise unless the `total` calls of all clients left what they should."""
        raise NotImplementedError


class Step(Job):
    """Lock an instance, skip a known request id, flip the state, count in the context, and write one
    history row and one outbox row, all in one transaction."""

    def prepare(self, count):
        self.request_ids = [uuid.uuid4().hex for _ in range(count)]
        return self.request_ids

    def check(self, total):
        self.repeat()
        written = self.written()
        expect(written, dict.fromkeys(written, total))

    def repeat(self) -> None:
        """Retry the last request, which must write nothing."""
        self.call(self.request_ids[-1])

    def written(self) -> dict[str, int]:
        """The sum of the contexts' counts, and the number of history rows and of outbox rows."""
        raise NotImplementedError


class Send(Step):
    """Commit a claim on a fresh draft, run an effect, commit its receipt, and then commit a step."""

    def create(self):
        self.key = 0

    def prepare(self, count):
        drafts = range(self.key + 1, self.key + 1 + count)
        self.key += count
        for key in drafts:
            self.create_draft(key)
        self.request_ids = list(zip(drafts, super().prepare(count), strict=True))
        return self.request_ids

    def create_draft(self, key: int) -> None:
        raise NotImplementedError


class Autosave(Job):
    """Save a whole form in which one value changed."""

    def prepare(self, count):
        self.forms = [self.context["form"] | {"field_0000": uuid.uuid4().hex} for _ in range(count)]
        return self.forms

    def check(self, total):
        expect(self.stored() == self.forms[-1], True)

    def stored(self) -> dict[str, str]:
        raise NotImplementedError


class Fold(Job):
    """Apply an event in memory. Each active region flips its state and adds one to a count."""

    regions = 1

    def check(self, total):
        expect(self.count(), total * self.regions)

    def count(self) -> int:
        raise NotImplementedError


MARK = struct.Struct("qd")
_marks: int | None = None


def mark(number: int) -> None:
    """All that a handler does: append its number and the time to a file, in about two microseconds."""
    global _marks
    if _marks is None:
        _marks = os.open(os.environ["BENCH_MARKS"], os.O_WRONLY | os.O_APPEND)
    os.write(_marks, MARK.pack(number, time.monotonic()))


class Delivery(Job):
    """Commit outbox rows, and see when a worker's handler gets them."""

    # The seconds for which an idle worker sleeps, if nothing wakes it.
    poll_interval = 0.0

    def start(self):
        self.sent = 0
        self.marks = Path(os.environ["BENCH_MARKS"])
        self.marks.touch()
        super().start()

    def spawn(self, *arguments: str) -> None:
        """Run `python -m` with these arguments until the job ends."""
        process = self.cleanup.enter_context(subprocess.Popen([sys.executable, "-m", *arguments]))
        self.cleanup.callback(process.terminate)

    def spawn_celery(self, app: str) -> None:
        self.spawn("celery", "--app", app, "worker", "--pool=prefork", f"--concurrency={CONCURRENCY}")

    def transaction(self):
        from django.db import transaction

        return transaction.atomic()

    def enqueue(self, number: int) -> None:
        """Write, inside `transaction()`, a row whose handler calls `mark(number)`."""
        raise NotImplementedError

    def unfinished(self) -> int:
        """The rows that the worker has yet to settle, if it lags enough to disturb the next contender."""
        return 0

    def deliver(self, count: int) -> tuple[float, list[float]]:
        """Commit `count` rows at once. Give the time at which the commit began, and each handler's."""
        first, self.sent = self.sent, self.sent + count
        with self.transaction():
            for number in range(first, self.sent):
                self.enqueue(number)
            committing = time.monotonic()
        wait_until(lambda: self.marks.stat().st_size >= self.sent * MARK.size, 120, "the handlers")
        wait_until(lambda: not self.unfinished(), what="the worker to settle")
        return committing, [moment for _, moment in self.handled()[first:]]

    def handled(self) -> list[tuple[int, float]]:
        return list(MARK.iter_unpack(self.marks.read_bytes()))

    def drain(self, count: int) -> dict:
        _, moments = self.deliver(count)
        # The producer's commit and a poller's sleep are no part of draining, so the clock starts at the first handler.
        return {"began": min(moments), "ended": max(moments)}

    def idle(self, count: int) -> dict:
        latencies = []
        for _ in range(count):
            # The worker goes idle, and a poller is met at a random point of its sleep.
            time.sleep(0.05 + random.uniform(0, self.poll_interval or 0.05))
            committing, (moment,) = self.deliver(1)
            latencies.append(moment - committing)
        return {"latencies": latencies}

    def check(self, total):
        numbers = [number for number, _ in self.handled()]
        expect((len(numbers), len(set(numbers))), (total, total))
