"""Which handlers and activities belong to which queue."""

from collections.abc import Collection, Iterator

from motive_django.chart import registry
from motive_django.chart.definition import handlers
from motive_django.chart.definition.handlers import Options
from motive_django.services.step import reporting
from motive_django.services.workers.activities import ActivityJob
from motive_django.services.workers.effect_jobs import DueEffectJob, RecoveryJob
from motive_django.services.workers.runners import IntentJob, JobKind
from motive_django.stores.outbox import Kind, job_name

Queues = Collection[str | None]  # None is the default queue, which also has the messages, the effects and the scanner


def _all_kinds() -> Iterator[JobKind]:
    for name, handler in list(handlers.registered.items()):
        yield JobKind(name, IntentJob, handler, handler.options)
    for machine in registry.machines():
        for name, options in machine.activity_options.items():
            yield JobKind(name, ActivityJob, machine, options)
        yield JobKind(job_name(Kind.EFFECT, machine.name), DueEffectJob, machine, Options())
        yield JobKind(job_name(Kind.RECOVERY, machine.name), RecoveryJob, machine, Options())


def job_kinds(queues: Queues) -> list[JobKind]:
    """The handlers and activities of these queues. Effects belong to the default one."""
    return [kind for kind in _all_kinds() if kind.options.queue in queues]


def queue_of_each() -> dict[str, str | None]:
    """The queue of each name in the outbox, and of the messages."""
    return {kind.name: kind.options.queue for kind in _all_kinds()} | dict(reporting.MESSAGES)


def all_queues() -> set[str | None]:
    return set(queue_of_each().values())
