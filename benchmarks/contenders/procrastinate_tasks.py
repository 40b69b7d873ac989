"""procrastinate. Jobs are deferred through its Django app, and this module is its worker.

That is faster than `manage.py procrastinate worker`, whose pools of threads and of connections cannot be sized.
"""

import asyncio
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import django
import procrastinate
from django.apps import apps

from benchmarks import deliveries, handlers


class Delivery(deliveries.Delivery):
    def connect(self):
        from procrastinate.contrib.django import app

        # Jobs that share a lock run one at a time, in order.
        self.task = app.configure_task("handle", lock="one" if self.options.get("ordered") else None)
        self.spawn_each(__name__, json.dumps(self.options))

    def enqueue(self, numbers):
        self.task.batch_defer(*({"number": number} for number in numbers))

    def is_settled(self):
        return not apps.get_model("procrastinate.ProcrastinateJob").objects.exclude(status="succeeded").exists()


async def work(options: dict) -> None:
    size = options.get("connections", 4)
    connector = procrastinate.PsycopgConnector(conninfo=os.environ["BENCH_DATABASE"], min_size=size, max_size=size)
    app = procrastinate.App(connector=connector)
    app.task(name="handle")(handlers.handle)
    # Plain tasks run on the loop's executor, which by default has four threads more than there are cores.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(options.get("threads")))
    async with app.open_async():
        await app.run_worker_async(concurrency=options["tasks"], delete_jobs=options.get("delete", "never"))


if __name__ == "__main__":
    django.setup()
    asyncio.run(work(json.loads(sys.argv[1])))
