"""procrastinate through its Django app. The task is async, which spares its worker a thread."""

from procrastinate.contrib.django import app
from procrastinate.contrib.django.models import ProcrastinateJob

from benchmarks import jobs
from benchmarks.contenders.site import Migrated


@app.task(name="handle")
async def handle(number: int) -> None:
    jobs.mark(number)


class Delivery(Migrated, jobs.Delivery):
    def connect(self):
        self.spawn("django", "procrastinate", "worker", f"--concurrency={jobs.CONCURRENCY}")

    def enqueue(self, number):
        handle.defer(number=number)

    def unfinished(self):
        return ProcrastinateJob.objects.exclude(status="succeeded").count()
