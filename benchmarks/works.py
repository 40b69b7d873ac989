"""What is measured, and who takes part. Ours comes first in each work."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Contender:
    label: str
    # "module:Class" under `benchmarks.contenders`.
    job: str
    # The Django apps that it installs. With None, Django is not set up.
    apps: str | None = None
    # The part of a round's calls that it makes, so that a slow one does not take up the run.
    share: float = 1

    @property
    def ours(self) -> bool:
        return self.job.startswith("motive.")


@dataclass(frozen=True)
class Work:
    name: str
    title: str
    contenders: list[Contender]
    # Calls a round, by each client.
    calls: int
    rounds: int = 9
    # The method of the job that runs a round.
    method: str = "round"
    kilobytes: int = 1
    clients: int = 1
    one_instance: bool = False
    delay: float = 0
    # The others are the parts of ours, not its rivals: the report gives what ours adds to their sum.
    parts: bool = False


def ours(job: str, label: str = "motive_django") -> Contender:
    return Contender(label, f"motive.jobs:{job}", "rest_framework motive_django benchmarks.contenders.motive")


ORM = "benchmarks.contenders.orm"
FSM = "django_fsm_log django_celery_outbox benchmarks.contenders.fsm_stack"
XSTATE = f"xstate_statemachine.contrib.django {ORM}"

STEP = [
    ours("Step"),
    Contender("bare psycopg", "bare:Step"),
    Contender("plain ORM", "orm.jobs:Step", ORM),
    Contender("viewflow.fsm", "viewflow_fsm:Step", ORM),
    Contender("django-logic", "logic:Step", f"django_logic {ORM}"),
    Contender("django-fsm-2 + fsm-log + celery-outbox", "fsm_stack.jobs:Step", FSM),
    Contender("xstate-statemachine mixin", "xstate_django:Step", XSTATE, share=0.5),
    Contender("DBOS one-step workflow", "dbos_workflows:OneStep", share=0.5),
    Contender("DBOS send/recv", "dbos_workflows:SendRecv", share=0.25),
]
AUTOSAVE = [ours("Autosave"), Contender("update_or_create", "orm.jobs:Autosave", ORM)]
SEND = [ours("Send"), Contender("plain ORM", "orm.jobs:Send", ORM)]
HTTP = [
    ours("HttpStep"),
    ours("Step", "the step alone"),
    Contender("an empty DRF view", "site:EmptyView", "rest_framework"),
]


def delivery(pollers_share: float) -> list[Contender]:
    return [
        ours("Delivery"),
        Contender("procrastinate", "procrastinate_tasks:Delivery", "procrastinate.contrib.django"),
        Contender("django-celery-outbox", "fsm_stack.jobs:Delivery", FSM, pollers_share),
        Contender("DBOS queue", "dbos_workflows:Delivery", share=pollers_share),
    ]


def fold(shape: str) -> list[Contender]:
    return [
        Contender("motive_django", f"motive.folds:{shape}"),
        Contender("xstate-statemachine, pure", f"xstate:{shape}"),
        Contender("xstate-statemachine, live interpreter", f"xstate:Live{shape}"),
        Contender("python-statemachine", f"python_statemachine:{shape}", share=0.2),
    ]


WORKS = [
    Work("step", "One step", STEP, 400),
    Work("step-delayed", "One step, 1 ms more each round trip", STEP, 80, delay=0.001),
    Work("step-clients", "Steps by 4 clients, an instance each", STEP, 120, clients=4),
    Work("step-hot", "Steps by 4 clients, one instance", STEP, 120, clients=4, one_instance=True),
    Work("autosave-1k", "Autosave, 1 KB", AUTOSAVE, 400),
    Work("autosave-64k", "Autosave, 64 KB", AUTOSAVE, 120, kilobytes=64),
    Work("send-1k", "Send, 1 KB", SEND, 160),
    Work("send-64k", "Send, 64 KB", SEND, 60, kilobytes=64),
    Work("drain", "Draining a backlog", delivery(1), 3000, rounds=5, method="drain"),
    Work("latency", "Commit to handler, idle", delivery(0.1), 60, rounds=5, method="idle"),
    Work("fold-flat", "Pure fold, flat", fold("Flat"), 20_000),
    Work("fold-nested", "Pure fold, nested and parallel", fold("Nested"), 20_000),
    Work("http", "A step over HTTP", HTTP, 400, parts=True),
]
