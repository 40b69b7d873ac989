"""DBOS. Its step runs the bare contender's transaction, so all further time is its own.

That transaction is idempotent, so a plain step will do, which is faster than a datasource's.
"""

import os

from dbos import DBOS, SetWorkflowID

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
