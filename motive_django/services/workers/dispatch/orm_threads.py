"""The threads on which async jobs make their ORM calls."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import Context, ContextVar, copy_context
from typing import Any

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections

from motive_django.services.workers import threads
from motive_django.services.workers.runners import Job

present_job: ContextVar[Job | None] = ContextVar("present_job", default=None)


class OrmThread:
    """Runs what the jobs of one kind pass to `sync_to_async`, so that a call that is stuck holds up no other kind.

    A thread for each job, as Django gives each request, could open a thousand connections.
    """

    def __init__(self, starter: threads.ThreadStarter) -> None:
        self.starter = starter
        self.lock = threading.Lock()
        self.wrappers = ExitStack()
        self.query: tuple[Job | None, Any] = (None, None)  # whose query is running, and the driver's connection
        self.task = asyncio.create_task(self._serve(), context=Context())

    def attach(self, job: Job) -> None:
        """Send the present task's calls to this thread. `_serve` has begun by now, since its task was made first."""
        for variable, value in self.context.items():
            variable.set(value)
        present_job.set(job)

    async def _serve(self) -> None:
        """No request ends on the thread, so its connections are closed here."""
        async with ThreadSensitiveContext():
            self.context = copy_context()
            await sync_to_async(self._set_up)()
            while True:
                try:
                    await asyncio.sleep(threads.IDLE_SECONDS)
                finally:
                    await self._close_connections()

    async def _close_connections(self) -> None:
        """This waits behind the query that is running, which is cancelled if its job has been given up."""
        closing = asyncio.create_task(sync_to_async(threads.close_connections)())
        await asyncio.wait([closing], timeout=threads.IDLE_SECONDS)
        while not closing.done():
            await asyncio.to_thread(self._cancel_overdue_query)
            await asyncio.wait([closing], timeout=threads.IDLE_SECONDS)

    def _set_up(self) -> None:
        self.starter.set_up()
        for db in connections.all():
            self.wrappers.enter_context(db.execute_wrapper(self._note_query))

    def _note_query(self, execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
        self.query = present_job.get(), context["connection"].connection
        try:
            return execute(sql, params, many, context)
        finally:
            with self.lock:  # so that a cancel which is on its way does not hit the next query
                self.query = None, None

    def _cancel_overdue_query(self) -> None:
        """Cancelling a job's task leaves its query running. Of the drivers, psycopg can cancel that."""
        with self.lock, suppress(Exception):
            job, connection = self.query
            if job and job.given_up:
                connection.cancel()
