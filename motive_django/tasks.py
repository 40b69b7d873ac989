"""The Celery task, and the poll that makes up for lost wake-ups."""

import logging
import os
import threading
import time
from functools import partial
from typing import Any

from celery import shared_task, signals
from celery.exceptions import SoftTimeLimitExceeded

from motive_django.conf import get_settings
from motive_django.services.step.reporting import log
from motive_django.services.workers import inline, wakeups
from motive_django.services.workers.dispatch.dispatcher import Dispatcher
from motive_django.services.workers.dispatch.shifts import Shift
from motive_django.services.workers.queues import all_queues

POLL_SECONDS = 1.0
SLICE_SECONDS = 1.0  # then the task makes way for the project's other tasks

_dispatchers: dict[tuple[int, str | None], Dispatcher] = {}  # by process and queue
_busy_slices: dict[str | None, tuple[float, float]] = {}  # when each queue's last slice that left work began and ended
_lock = threading.Lock()
_local = threading.local()
_stopping = threading.Event()
_received = threading.Event()  # this worker has taken a task since its last poll


@shared_task(name=wakeups.TASK, bind=True, ignore_result=True)
def drain(task: Any, queue: str | None = None) -> None:
    """Start jobs for one slice, and end when they have. Messages are applied meanwhile."""
    if task.request.is_eager or task.request.called_directly:
        _drain_inline()
        return
    began = time.time()
    if _is_answered(queue, task.request.get(wakeups.SENT_AT, began)):
        return  # the project's own tasks may be waiting behind this one
    threads = get_settings().CONCURRENCY or 1
    ask = partial(wakeups.publish, {queue}, urgent=True)
    shift = Shift(threads, time.monotonic() + SLICE_SECONDS, until_idle=True, ask_for_help=ask, overtime=True)
    _dispatcher(queue).begin(shift, task.request.get(wakeups.NAMES) or ())
    _wait_until_over(shift)
    if shift.left_work:
        _busy_slices[queue] = began, time.time()
        ask(force=True)


def _is_answered(queue: str | None, sent_at: float) -> bool:
    """Whether a slice began after this wake-up was sent, and has only just ended with a request for the next."""
    began, ended = _busy_slices.get(queue, (0, 0))
    return sent_at < began and time.time() - ended < SLICE_SECONDS


def _wait_until_over(shift: Shift) -> None:
    """Its jobs run on other threads, and at a shutdown Celery waits for them only as long as the task does."""
    while not shift.over.is_set():
        try:
            shift.over.wait()
        except SoftTimeLimitExceeded:  # Celery raises it again during a shutdown
            shift.stop()


def _dispatcher(queue: str | None) -> Dispatcher:
    """The tasks of a process share one for each queue, so that they lease and settle their jobs together."""
    with _lock:
        key = os.getpid(), queue
        if key not in _dispatchers:
            # Only the prefork and solo pools run their tasks on the main thread, and so one at a time.
            grows = threading.current_thread() is not threading.main_thread()
            _dispatchers[key] = Dispatcher({queue}, grows=grows)
        return _dispatchers[key]


def _drain_inline() -> None:
    # A handler that takes a step wakes us again; the loop that is running will see that work.
    if not getattr(_local, "draining", False):
        _local.draining = True
        try:
            inline.work_until_idle(all_queues())
        finally:
            _local.draining = False


@signals.worker_ready.connect
def _start_polling(sender: Any, **kwargs: Any) -> None:
    """The prefork parent must hold no connection, so it polls by waking its own queues."""
    app = sender.app

    def poll() -> None:
        app.set_current()
        while not _stopping.is_set():
            try:
                consumed = app.amqp.queues.consume_from
                queues = {queue for queue in all_queues() if wakeups.route(app, queue) in consumed}
                if queues:
                    wakeups.publish(queues, force=_received.is_set())
                _received.clear()
            except Exception:  # nothing would start this thread again
                log.exception("The poll for due work failed. It will be tried again.")
            _stopping.wait(POLL_SECONDS)

    _stopping.clear()
    threading.Thread(target=poll, name="motive-poll", daemon=True).start()


@signals.task_received.connect
def _note_task(request: Any, **kwargs: Any) -> None:
    """While the project's own tasks keep a queue from ever being empty, the poll must still put wake-ups in it."""
    if request.name != wakeups.TASK:
        _received.set()


@signals.worker_shutdown.connect
def _stop_polling(**kwargs: Any) -> None:
    _stopping.set()


@signals.worker_init.connect
def _quieten_routine_logs(**kwargs: Any) -> None:
    """Two lines a second of "received" and "succeeded" would drown the project's own log."""
    for name in ("celery.app.trace", "celery.worker.strategy"):
        logging.getLogger(name).addFilter(_is_worth_logging)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    return record.levelno != logging.INFO or getattr(record, "data", {}).get("name") != wakeups.TASK
