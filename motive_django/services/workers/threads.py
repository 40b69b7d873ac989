"""Starting threads, and looking after their database connections."""

import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial, wraps
from typing import Any, ParamSpec, TypeVar

from asgiref.sync import sync_to_async
from celery import current_app
from django.db import connections

from motive_django.stores import sql

P = ParamSpec("P")
T = TypeVar("T")

IDLE_SECONDS = 1.0  # a thread with no work for this long closes its connections
MAX_AGE_SECONDS = 5.0  # and so does a busy one, since its present jobs may have no use for them
MAX_WAITING_CALLS = 32  # calls of `asend` and `arun_once` that run at once, each with a connection


class ThreadStarter:
    """Gives each new thread the schema and the Celery app of the thread that made the worker."""

    def __init__(self) -> None:
        self.in_schema = sql.schema_keeper()
        self.make_app_current = current_app.set_current

    def start(self, name: str, fn: Callable[[], object], *, unpooled: bool = False) -> threading.Thread:
        def run() -> None:
            self.set_up(unpooled=unpooled)
            call_and_close(fn)

        # A daemon, since a handler that hangs must not keep its process from ending.
        thread = threading.Thread(target=run, name=f"motive-{name}", daemon=True)
        thread.start()
        return thread

    def set_up(self, *, unpooled: bool = False) -> None:
        """An `unpooled` thread connects past Django's pool, which the project's handlers can use up."""
        own = sql.connection().copy()
        options = own.settings_dict["OPTIONS"]
        if unpooled:
            options.pop("pool", None)
        if own.vendor == "sqlite":
            # The worker's threads write side by side, and a deferred transaction would fail instead of waiting.
            options["transaction_mode"] = options.get("transaction_mode") or "IMMEDIATE"
        connections[own.alias] = own
        self.make_app_current()
        self.in_schema(lambda: None)()  # a call switches the schema, which then stays


class ConnectionKeeper:
    """Keeps a thread's connections from one job to the next, for as long as that is likely to save connecting."""

    def __init__(self) -> None:
        self.is_pooled = any(connections[alias].settings_dict["OPTIONS"].get("pool") for alias in connections)
        self.closed_at = time.monotonic()

    def after_work(self, seconds: float) -> None:
        """A pool needs them back. After a long job, a proxy may have cut them for lying idle."""
        if self.is_pooled or seconds > IDLE_SECONDS or time.monotonic() - self.closed_at > MAX_AGE_SECONDS:
            self.close()

    def close(self) -> None:
        close_connections()
        self.closed_at = time.monotonic()


@cache
def are_greenlets() -> bool:
    """Whether gevent or eventlet runs every thread on one real thread."""
    with ThreadPoolExecutor(1) as other:
        return other.submit(threading.get_native_id).result() == threading.get_native_id()


def close_connections() -> None:
    with suppress(Exception):  # this is how a thread recovers from an error, so it must not raise another
        connections.close_all()


def call_and_close(fn: Callable[..., T], *arguments: Any) -> T:
    try:
        return fn(*arguments)
    finally:
        close_connections()


_waiting_calls = ThreadPoolExecutor(MAX_WAITING_CALLS, "motive-call")


def on_own_thread(service: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """The async version of a service that waits for a network. Django's shared thread would run one at a time."""

    def schema_keeper() -> Any:
        # A transaction, such as that of a TestCase, is seen only from its own thread.
        return None if sql.connection().in_atomic_block else sql.schema_keeper()

    @wraps(service)
    async def run(*args: P.args, **kwargs: P.kwargs) -> T:
        call = partial(service, *args, **kwargs)
        in_schema = await sync_to_async(schema_keeper)()
        if in_schema is None:
            return await sync_to_async(call)()
        whole: Callable[[], T] = partial(call_and_close, in_schema(call))
        return await sync_to_async(whole, thread_sensitive=False, executor=_waiting_calls)()

    return run
