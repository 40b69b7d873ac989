"""The job of committing rows, and seeing when a worker's handler gets them."""

import os
import random
import time
from pathlib import Path

from django.db import transaction

from benchmarks import handlers
from benchmarks.contenders.site import Migrated
from benchmarks.handlers import MARK
from benchmarks.jobs import expect
from tests.support.servers import wait_until


class Delivery(Migrated):
    """Its options are `handler`, `processes`, `ordered`, and whatever the contender's worker takes."""

    def start(self):
        self.sent = 0
        self.marks = Path(os.environ["BENCH_MARKS"])
        self.marks.touch()
        super().start()

    def spawn_each(self, *arguments: str) -> None:
        for _ in range(self.options.get("processes", 1)):
            self.spawn(*arguments)

    def spawn_celery(self, app: str) -> None:
        """With `threads` it is one process, and otherwise a prefork pool."""
        threads = self.options.get("threads")
        pool, size = ("threads", threads) if threads else ("prefork", self.options.get("processes", 1))
        self.spawn("celery", "--app", app, "worker", f"--pool={pool}", f"--concurrency={size}")

    def transaction(self):
        return transaction.atomic()

    def enqueue(self, numbers: range) -> None:
        """Write, inside `transaction()`, a row for each number. Its worker calls `handlers.handle(number)`."""
        raise NotImplementedError

    def is_settled(self) -> bool:
        """Whether the worker has stored every row's success."""
        raise NotImplementedError

    def deliver(self, count: int) -> tuple[float, list[float]]:
        """Commit `count` rows at once. Give the time at which the commit began, and at which each handler ended."""
        first, self.sent = self.sent, self.sent + count
        with self.transaction():
            self.enqueue(range(first, self.sent))
            committing = time.monotonic()
        wait_until(lambda: self.marks.stat().st_size >= self.sent * MARK.size, 120, "the handlers")
        wait_until(self.is_settled, 120, "the worker to settle")
        return committing, [moment for _, moment in self.handled()[first:]]

    def handled(self) -> list[tuple[int, float]]:
        return list(MARK.iter_unpack(self.marks.read_bytes()))

    def drain(self, count: int) -> dict:
        _, moments = self.deliver(count)
        waited = handlers.WAIT if handlers.handle in (handlers.wait, handlers.wait_async) else 0
        # The producer's commit and a poller's sleep are no part of draining, so the clock starts at the first handler.
        return {"began": min(moments) - waited, "ended": max(moments)}

    def idle(self, count: int) -> dict:
        latencies = []
        for _ in range(count):
            # The worker goes idle, and is met at a random point between its polls.
            time.sleep(random.uniform(0.05, 0.1))
            committing, (moment,) = self.deliver(1)
            latencies.append(moment - committing)
        return {"latencies": latencies}

    def check(self, total):
        """Each row was handled exactly once, and in order if that was asked for."""
        numbers = [number for number, _ in self.handled()]
        expect((len(numbers), sorted(numbers) == list(range(total))), (total, True))
        if self.options.get("ordered"):
            expect(numbers == sorted(numbers), True)
        if handlers.handle is handlers.write:
            expect(sorted(handlers.receipts().values_list("number", flat=True)) == sorted(numbers), True)
