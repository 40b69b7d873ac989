"""A DBOS queue, and its worker. The handler is the workflow itself: a step inside it would cost a write more."""

import json
import os
import signal
import sys

import django
import sqlalchemy
from dbos import DBOS, DBOSClient

from benchmarks import deliveries, handlers

URL = os.environ["BENCH_DATABASE"]


def launch(**settings: object) -> None:
    config = {"name": "benchmarks", "system_database_url": URL, "application_version": "1"}
    DBOS(config=config | {"executor_id": str(os.getpid())} | settings)
    DBOS.workflow(name="handle")(handlers.handle)
    DBOS.launch()


class Delivery(deliveries.Delivery):
    def connect(self):
        # Launching makes the tables. From then on this process only enqueues.
        launch()
        DBOS.register_queue("outbox", **self.options.get("queue", {}))
        DBOS.destroy()
        self.producer = DBOSClient(system_database_url=URL)
        self.connection = sqlalchemy.create_engine(URL.replace("://", "+psycopg://")).connect()
        self.spawn_each(__name__, json.dumps(self.options))

    def transaction(self):
        return self.connection.begin()

    def enqueue(self, numbers):
        options = {"queue_name": "outbox", "workflow_name": "handle"}
        for number in numbers:
            self.producer.enqueue_in_transaction(self.connection, options, number)

    def is_settled(self):
        return not self.producer.list_workflows(status=["ENQUEUED", "PENDING", "ERROR"], limit=1)


if __name__ == "__main__":
    django.setup()
    chosen = json.loads(sys.argv[1])
    launch(max_executor_threads=chosen.get("threads"), sys_db_pool_size=chosen.get("connections"))
    signal.pause()
