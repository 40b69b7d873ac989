"""The loop that every worker runs: the Celery task, `motive_worker` and `testing.drain`."""

import time
from collections.abc import Callable, Collection

from motive_django.chart import registry
from motive_django.chart.definition import handlers
from motive_django.services.step import mailbox
from motive_django.services.workers import activities, runners, scanner
from motive_django.stores import outbox

Queues = Collection[str | None]  # None is the default queue, which also has messages, activities and scans

SCAN_SECONDS = 0.9  # between one process's tries for the scanner's lease; under the workers' poll

_next_scan = 0.0


def all_queues() -> set[str | None]:
    return {None, *(handler.queue for handler in handlers.registered.values())}


def work_once(queues: Queues, stop: Callable[[], bool] = bool, more: Callable[[], None] = lambda: None) -> int:
    """One round: a batch of each kind of due work. Gives how much was done, so 0 means idle."""
    names = [name for name, handler in handlers.registered.items() if handler.queue in queues]
    versions = registry.versions()
    machines = map(registry.find, versions if None in queues else ())
    lanes = {
        handlers.activity_lane(machine.name): machine for machine in machines if machine and machine.has_activities
    }
    due = outbox.due([*names, *lanes], versions)
    if len(due) > 1:
        more()
    done = 0
    for name, lapsed in due:
        if stop():
            break
        if name in lanes:
            done += activities.perform(lanes[name], more)
        else:
            done += runners.deliver(handlers.registered[name], alone=lapsed, stop=stop, more=more)
    return done + mailbox.apply_due(stop) if None in queues else done


def work_until_idle(queues: Queues, stop: Callable[[], bool], more: Callable[[], None] = lambda: None) -> bool:
    """Work, and take turns as the scanner. False means that `stop` ended it while there was work left."""
    global _next_scan
    while not stop():
        busy = bool(work_once(queues, stop, more))
        if None in queues and time.monotonic() >= _next_scan and not stop():
            _next_scan = time.monotonic() + SCAN_SECONDS
            if scanner.scan():
                busy, _next_scan = True, 0
        if not busy and not stop():
            return True
    return False
