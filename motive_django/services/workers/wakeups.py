"""Telling Celery that there is work. Rows are the truth, so a wake-up may be lost, late or doubled.

A thread does the publishing: no commit waits for the broker, and a burst of commits costs a few messages.
"""

import os
import socket
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

from celery import current_app
from celery.app.routes import Router
from django.conf import settings

from motive_django.conf import get_settings
from motive_django.services.step.reporting import log

Queue = str | None

TASK = "motive_django.drain"
MIN_GAP, MAX_GAP = 0.01, 0.08  # seconds between messages: the gap doubles while commits keep crowding it
GAP_PER_WAITING = 0.05  # and grows with the queue, so that one with no consumer holds 2,000 after a day
UNHEARD = 2  # messages; one may just not have been fetched yet
RETRY_SECONDS = 0.5
LINGER_SECONDS = 5.0  # before an idle thread ends
TICK = 0.05  # how soon the thread notices that the process wants to exit
# Without every one of these, a publish to a hung Redis blocks for half a minute.
IMPATIENT = {"max_retries": 0, "socket_timeout": 1, "socket_connect_timeout": 1}


def wake(queues: Collection[Queue]) -> None:
    """Never raises: the step is committed, and the workers' own polls will find it."""
    try:
        _waker.wake(queues)
    except Exception:
        log.exception("Could not wake a worker.")


def route(app: Any, queue: Queue) -> str:
    """The name of the Celery queue that a wake-up goes to."""
    if name := queue or get_settings().QUEUE:
        return name
    options = _route_options(app, queue)
    if options.get("queue"):
        return str(options["queue"].name)
    # A route may give only an exchange and a routing key, or no destination at all.
    exchange = getattr(options.get("exchange"), "name", options.get("exchange"))
    for known in list(app.amqp.queues.values()):
        for binding in known.bindings or [known]:
            pattern = (binding.routing_key or "").replace("#", "*")
            on_exchange = not exchange or exchange == getattr(binding.exchange, "name", None)
            if options.get("routing_key") and on_exchange and fnmatchcase(options["routing_key"], pattern):
                return str(known.name)
    return str(app.conf.task_default_queue)


def _route_options(app: Any, queue: Queue) -> dict[str, Any]:
    """What the project's `task_routes` say about a wake-up."""
    try:
        return dict(app.amqp.router.route({}, TASK, [queue], {}, app.tasks[TASK]))
    except Exception as error:  # a router that was written for the project's own tasks must not stop delivery
        _warn_once(f"task_routes failed for {TASK}, so wake-ups ignore them: {type(error).__name__}")
        return {}


@cache
def _warn_once(warning: str) -> None:
    log.warning(warning, exc_info=True)


@cache
def _advise(advice: str) -> None:
    """Said once, and only in development: in production either may be as intended."""
    if settings.DEBUG:
        log.warning(advice)


class _Waker:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.signal = threading.Event()
        self.pending: set[Queue] = set()
        self.commits = 0
        self.running = False
        self.app: Any = None
        self.producer: Any = None
        self.sent: dict[Queue, tuple[float, int]] = {}  # when, and how many messages then waited
        self.failing = False

    def wake(self, queues: Collection[Queue]) -> None:
        app = current_app._get_current_object()  # type: ignore[attr-defined]
        if app.conf.task_always_eager:
            for queue in queues:
                app.tasks[TASK].apply([queue], throw=False)
            return
        with self.lock:
            # With no broker set, Celery would try a RabbitMQ on this machine that nobody asked for.
            if not self.running and not app.conf.broker_write_url:
                _advise("No Celery broker is set. Run `manage.py motive_worker`, or set up a Celery app.")
                return
            self.app = app
            self.pending.update(queues)
            self.commits += 1
            if not self.running:
                # No daemon: a script's last commit is published before its process exits.
                threading.Thread(target=self.run, name="motive-wakeups", daemon=False).start()
                self.running = True
        if not self.signal.is_set():
            self.signal.set()

    def run(self) -> None:
        gap, busy_at = MIN_GAP, time.monotonic()
        while True:
            exiting = not threading.main_thread().is_alive()
            with self.lock:
                queues, commits = self.pending, self.commits
                self.pending, self.commits = set(), 0
                self.signal.clear()
                if not queues and (exiting or time.monotonic() - busy_at > LINGER_SECONDS):
                    producer, self.producer, self.running = self.producer, None, False
                    break
            if not queues:
                gap = MIN_GAP
                self.signal.wait(TICK)
                continue
            unsent = {queue for queue in queues if not self.publish(queue, exiting)}
            if not exiting:
                with self.lock:
                    self.pending |= unsent
                gap = min(gap * 2, MAX_GAP) if commits > 1 or unsent else MIN_GAP
                time.sleep(RETRY_SECONDS if self.failing else gap)
            busy_at = time.monotonic()
        _disconnect(producer)  # outside the lock, which every commit takes

    def publish(self, queue: Queue, exiting: bool) -> bool:
        try:
            name = route(self.app, queue)
            if self.producer is None:
                options = {**self.app.conf.broker_transport_options, **IMPATIENT}
                connection = self.app.connection_for_write(transport_options=options, connect_timeout=1)
                self.producer = self.app.amqp.Producer(connection, auto_declare=False)
            at, waiting = self.sent.get(queue, (0.0, 0))
            if waiting and not exiting and time.monotonic() - at < self.waiting(name) * GAP_PER_WAITING:
                return False
            self.send(queue, name)
            self.sent[queue] = (time.monotonic(), waiting := self.waiting(name))
            if waiting >= UNHEARD:
                _advise(f"Wake-ups wait in the queue {name}. Is `celery worker -Q {name}` running?")
        except Exception as error:
            if not self.failing:
                log.warning("The broker cannot be reached, so deliveries wait: %r", error)
            self.failing = True
            _disconnect(self.producer)
            self.producer = None
            return False
        self.failing = False
        return True

    def send(self, queue: Queue, name: str) -> None:
        self.app.send_task(
            TASK,
            [queue],
            queue=name,
            # With the project's routes, Celery would let their exchange and routing key override the queue.
            router=Router(queues=self.app.amqp.queues, app=self.app),
            priority=_route_options(self.app, queue).get("priority"),
            producer=self.producer,
            retry=False,
            ignore_result=True,
            add_to_parent=False,
        )

    def waiting(self, name: str) -> int:
        try:
            return int(self.producer.channel.queue_declare(queue=name, passive=True).message_count)
        except Exception as error:
            if str(getattr(error, "reply_code", "")) != "404":  # Redis has no such thing as an empty list
                raise
            return 0


def _disconnect(producer: Any) -> None:
    with suppress(Exception):
        if producer:
            # Kombu makes this timeout the whole process's default meanwhile, so it must be the present one.
            producer.connection.collect(socket_timeout=socket.getdefaulttimeout())


_waker = _Waker()
_inherited: list[_Waker] = []  # kept, so that no finaliser in a child closes its parent's socket


def _after_fork() -> None:
    global _waker
    _inherited.append(_waker)
    _waker = _Waker()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
