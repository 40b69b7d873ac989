"""DBOS. Its step runs the bare contender's transaction, so all further time is its own.

That transaction is idempotent, so a plain step will do, which is faster than a datasource's.
"""

import os

import sqlalchemy
from dbos import DBOS, DBOSClient, SetWorkflowID

from benchmarks import jobs
from benchmarks.contenders import bare

URL = os.environ["BENCH_DATABASE"]
DBOS(
    config={
        "name": "benchmarks",
        "system_database_url": URL,
        "executor_id": str(os.getpid()),
        # The least that it allows: by default each answer of send/recv waits for up to 10 ms.
        "notification_coalesce_sec": 0.001,
    }
)
flip = DBOS.step()(bare.flip)


@DBOS.workflow()
def one_step(key: int, request_id: str) -> None:
    flip(key, request_id)


@DBOS.workflow()
def instance(key: int) -> None:
    while request_id := DBOS.recv(timeout_seconds=3600):
        flip(key, request_id)
        DBOS.set_event(request_id, True)


@DBOS.workflow(name="handle")
def handle(number: int) -> None:
    jobs.mark(number)


class Launched(bare.Step):
    def connect(self):
        DBOS.launch()


class OneStep(Launched):
    """A workflow for each request, with the request id as its own."""

    def call(self, request_id):
        with SetWorkflowID(request_id):
            one_step(self.key, request_id)


class SendRecv(Launched):
    """A long-lived workflow for each instance. The caller sends, and waits for the step to commit."""

    def create(self):
        super().create()
        with SetWorkflowID(f"instance-{self.key}"):
            DBOS.start_workflow(instance, self.key)

    def call(self, request_id):
        DBOS.send(f"instance-{self.key}", request_id, idempotency_key=request_id)
        jobs.expect(DBOS.get_event(f"instance-{self.key}", request_id), True)


class Delivery(jobs.Delivery):
    """DBOS has no worker process: its queue runs in threads of the application."""

    poll_interval = 1.0

    def connect(self):
        DBOS.launch()
        DBOS.register_queue("outbox")
        self.producer = DBOSClient(system_database_url=URL)
        self.connection = sqlalchemy.create_engine(URL.replace("://", "+psycopg://")).connect()

    def transaction(self):
        return self.connection.begin()

    def enqueue(self, number):
        options = {"queue_name": "outbox", "workflow_name": "handle"}
        self.producer.enqueue_in_transaction(self.connection, options, number)

    def unfinished(self):
        return len(DBOS.list_workflows(status=["ENQUEUED", "PENDING"], limit=1))
