"""The jobs that need one of motive_django's workers."""

import time

from django.db import transaction

from benchmarks import deliveries, jobs
from benchmarks.contenders.motive.charts import Alarm, Arm, Emit, Emitter, Flip
from benchmarks.contenders.site import Migrated, user
from motive_django import Actor, services
from motive_django.models import Failure, Message, OutboxIntent
from tests.support.servers import wait_until

INSTANCES = 100  # that a backlog is spread over, unless it is ordered


class Delivery(deliveries.Delivery):
    """Under `motive_worker`."""

    def connect(self):
        self.spawn_worker()
        for key in range(INSTANCES):
            services.start(Emitter, key, actor=user(), context=self.context)

    def spawn_worker(self):
        threads = [f"--concurrency={self.options['threads']}"] if "threads" in self.options else []
        self.spawn_each("django", "motive_worker", *threads)

    def enqueue(self, numbers):
        ordered = self.options.get("ordered", False)
        for part in [numbers] if ordered else (numbers[first::INSTANCES] for first in range(INSTANCES)):
            if part:
                key = 0 if ordered else part[0] % INSTANCES
                services.advance(Emitter, key, Emit(numbers=list(part), ordered=ordered), actor=user())

    def is_settled(self):
        return not OutboxIntent.objects.exists()

    def check(self, total):
        super().check(total)
        jobs.expect(Failure.objects.count(), 0)


class CeleryDelivery(Delivery):
    def spawn_worker(self):
        self.spawn_celery("benchmarks.contenders.motive")


class DirectSteps(Migrated):
    """One step on each of many instances."""

    instances = 0

    def prepare(self, count):
        for key in range(self.instances, count):
            services.start(Alarm, key, actor=owner(key), context=self.context)
        self.instances = max(self.instances, count)
        return super().prepare(count)

    def call(self, key):
        services.advance(Alarm, key, Flip(), actor=owner(key))

    def check(self, total):
        counts = (services.load(Alarm, key, actor=owner(key)).context.count for key in range(self.instances))
        jobs.expect((sum(counts), Failure.objects.count()), (total, 0))


class Messages(DirectSteps):
    """The same steps, taken by `motive_worker`. The clock runs from their commit until none is left."""

    def connect(self):
        self.spawn("django", "motive_worker")

    def call(self, key):
        services.enqueue(Alarm, key, Flip(), actor=owner(key))

    def round(self, count):
        keys = self.prepare(count)
        with transaction.atomic():
            for key in keys:
                self.call(key)
            began = time.monotonic()
        wait_until(lambda: not Message.objects.exists(), 120, "the messages")
        return {"began": began, "ended": time.monotonic()}


class Timers(Messages):
    def call(self, key):
        services.advance(Alarm, key, Arm(), actor=owner(key))


def owner(key: int) -> Actor:
    return Actor(f"customer-{key}")
