"""Starting a worker's threads, and looking after their database connections."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from celery import current_app
from django.db import Error, connections

from motive_django.stores import sql

T = TypeVar("T")

IDLE_SECONDS = 1.0  # a thread with no work for this long closes its connections
MAX_AGE_SECONDS = 5.0  # and so does a busy one, since its present jobs may have no use for them


class Starter:
    """Gives each new thread the schema and the Celery app of the thread that made the worker."""

    def __init__(self) -> None:
        self.in_schema = sql.schema_keeper()
        self.make_app_current = current_app.set_current

    def start(self, name: str, fn: Callable[[], object], *, unpooled: bool = False) -> threading.Thread:
        def run() -> None:
            self.set_up(unpooled=unpooled)
            then_close(fn)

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
        self.in_schema(lambda: None)()


class ConnectionKeeper:
    """Keeps a thread's connections from one job to the next, for as long as that is likely to save connecting."""

    def __init__(self) -> None:
        self.is_pooled = any(connections[alias].settings_dict["OPTIONS"].get("pool") for alias in connections)
        self.closed_at = time.monotonic()

    def after_work(self) -> None:
        if self.is_pooled or time.monotonic() - self.closed_at > MAX_AGE_SECONDS:
            self.close()

    def close(self) -> None:
        close_connections()
        self.closed_at = time.monotonic()


def close_connections() -> None:
    with suppress(Error):  # the connection was broken already
        connections.close_all()


def then_close(fn: Callable[..., T], *arguments: Any) -> T:
    try:
        return fn(*arguments)
    finally:
        close_connections()
