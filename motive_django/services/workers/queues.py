"""Which handlers and activities belong to which queue."""

from collections.abc import Collection, Iterator

from motive_django.chart import registry
from motive_django.chart.definition import handlers
from motive_django.chart.definition.handlers import Options
from motive_django.services.step import reporting
from motive_django.services.workers.activities import ActivityJob
from motive_django.services.workers.effect_jobs import DueEffectJob
from motive_django.services.workers.runners import IntentJob, JobKind
from motive_django.stores.outbox import DUE_EFFECT

Queues = Collection[str | None]  # None is the default queue, which also has the messages, the effects and the scanner


def job_kinds(queues: Queues) -> Iterator[JobKind]:
    """The handlers and activities of these queues, and the effects that nobody waits for."""
    for name, handler in list(handlers.registered.items()):
        if handler.options.queue in queues:
            yield JobKind(name, IntentJob, handler, handler.options)
    for machine in map(registry.use, list(registry.charts.values())):
        for name, options in machine.activity_options.items():
            if options.queue in queues:
                yield JobKind(name, ActivityJob, machine, options)
        if None in queues:
            yield JobKind(DUE_EFFECT + machine.name, DueEffectJob, machine, Options())


def queue_of_each() -> dict[str, str | None]:
    """The queue of each name in the outbox, and of the messages."""
    found = {name: handler.options.queue for name, handler in handlers.registered.items()}
    for machine in map(registry.use, list(registry.charts.values())):
        found |= {name: options.queue for name, options in machine.activity_options.items()}
    return {**found, **reporting.MESSAGES}


def all_queues() -> set[str | None]:
    return set(queue_of_each().values())
