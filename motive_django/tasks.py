"""The Celery task, and the poll that makes up for lost wake-ups."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from celery import shared_task, signals
from django.db import connections

from motive_django.services.step.locking import OUTAGES
from motive_django.services.step.reporting import log
from motive_django.services.workers import dispatcher, wakeups
from motive_django.stores import sql

POLL_SECONDS = 1.0
SLICE_SECONDS = 1.0  # then the task makes way for the project's other tasks

_local = threading.local()
_stopping = threading.Event()


@shared_task(name=wakeups.TASK, bind=True, ignore_result=True)
def drain(task: Any, queue: str | None = None) -> None:
    if task.request.is_eager or task.request.called_directly:
        _drain_inline()
        return
    deadline = time.monotonic() + SLICE_SECONDS
    with _own_connection():
        try:
            idle = dispatcher.work_until_idle(
                {queue}, lambda: time.monotonic() > deadline, lambda: wakeups.wake({queue})
            )
        except Exception as error:
            sql.connection().close()  # after a failover it may still answer, but as a read-only server
            if not isinstance(error, OUTAGES):
                raise
            log.warning("The database cannot be reached, so work waits: %r", error)
            return
    if not idle:
        wakeups.wake({queue})


def _drain_inline() -> None:
    # A handler that takes a step wakes us again; the loop that is running will see that work.
    if not getattr(_local, "draining", False):
        _local.draining = True
        try:
            while dispatcher.work_once(dispatcher.all_queues()):
                pass
        finally:
            _local.draining = False


@contextmanager
def _own_connection() -> Iterator[None]:
    """Celery closes Django's connections around every task. This one is hidden from it between tasks."""
    if threading.current_thread() is not threading.main_thread():
        yield  # one for each thread or greenlet would never be closed, and would drain Django's pool
        return
    alias = sql.alias()
    if getattr(_local, "pid", None) != os.getpid():
        _local.pid, _local.connection = os.getpid(), connections.create_connection(alias)
    usual, connections[alias] = connections[alias], _local.connection
    try:
        yield
    finally:
        connections[alias] = usual


@signals.worker_ready.connect
def _start_polling(sender: Any, **kwargs: Any) -> None:
    """The prefork parent must hold no connection, so it polls by waking its own queues."""
    app = sender.app

    def poll() -> None:
        app.set_current()
        while not _stopping.is_set():
            try:
                consumed = app.amqp.queues.consume_from
                if queues := {queue for queue in dispatcher.all_queues() if wakeups.route(app, queue) in consumed}:
                    wakeups.wake(queues)
            except Exception:  # nothing would start this thread again
                log.exception("The poll for due work failed. It will be tried again.")
            _stopping.wait(POLL_SECONDS)

    _stopping.clear()
    threading.Thread(target=poll, name="motive-poll", daemon=True).start()


@signals.worker_shutdown.connect
def _stop_polling(**kwargs: Any) -> None:
    _stopping.set()


@signals.worker_init.connect
def _hush(**kwargs: Any) -> None:
    """Two lines a second of "received" and "succeeded" would drown the project's own log."""
    for name in ("celery.app.trace", "celery.worker.strategy"):
        logging.getLogger(name).addFilter(_is_no_routine_drain)


def _is_no_routine_drain(record: logging.LogRecord) -> bool:
    return record.levelno != logging.INFO or getattr(record, "data", {}).get("name") != wakeups.TASK
