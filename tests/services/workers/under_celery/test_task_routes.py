"""Whatever a project's `task_routes` are, its Celery workers deliver."""

import pytest

from motive_django import SYSTEM, services
from motive_django.models import OutboxIntent
from tests.app.charts.courier import Courier, Post
from tests.support.servers import wait_until

pytestmark = pytest.mark.once

BOUND = "CELERY_TASK_QUEUES = [Queue('media', Exchange('media', 'topic'), 'media.#'), Queue('freight')]\n"
# The settings, and the queue that the default work must then go to.
SHAPES = {
    "no queue": ("CELERY_TASK_ROUTES = {'*': {'priority': 3}}", "celery"),
    "an exchange": (BOUND + "CELERY_TASK_ROUTES = {'*': {'exchange': 'media', 'routing_key': 'media.video'}}", "media"),
    "a queue and an exchange": (
        "CELERY_TASK_ROUTES = {'*': {'queue': 'jobs', 'exchange': 'jobs', 'routing_key': 'jobs'}}",
        "jobs",
    ),
    "a router that raises": ("CELERY_TASK_ROUTES = [lambda name, args, kwargs, *more, **rest: kwargs['to']]", "celery"),
    "a router that reads the task": ("CELERY_TASK_ROUTES = [lambda *given, task: {'queue': task.name[:6]}]", "motive"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_poll_finds_the_work_of_each_queue(processes, redis, tmp_path, shape):
    routes, queue = SHAPES[shape]
    (tmp_path / "routed.py").write_text(f"from tests.settings import *\nfrom kombu import Exchange, Queue\n{routes}")
    (tmp_path / "carried").touch()
    processes.configure(redis=redis)
    services.start(Courier, 1, actor=SYSTEM)
    for kind in ("Packet", "Freight"):  # this process has no broker, so it wakes nobody
        services.advance(Courier, 1, Post(labels=["routed"], kind=kind), actor=SYSTEM)

    # One worker at a time, so that a wake-up which goes to the other's queue is not heard.
    for served, left in (("freight", 1), (queue, 0)):
        env = {"DJANGO_SETTINGS_MODULE": "routed", "PYTHONPATH": str(tmp_path), "COURIER": str(tmp_path)}
        worker = processes.celery("-Q", served, concurrency=1, **env)
        wait_until(lambda left=left: OutboxIntent.objects.count() == left, 20)
        worker.kill()
