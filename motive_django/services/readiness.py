"""Whether this process's charts have been surveyed."""

import asyncio
import time
from collections.abc import Iterator
from datetime import timedelta

from asgiref.sync import sync_to_async
from django.db import Error

from motive_django.chart import registry
from motive_django.chart.work import name_of
from motive_django.conf import config, resolve
from motive_django.services.failures import log
from motive_django.stores import scans, sql

POLL_SECONDS = 0.1


def why_unready() -> str | None:
    try:
        if not scans.is_ready(registry.token()):
            return "No worker with these charts has finished a clean pass. Is one running?"
    except Error as error:
        if not sql.connection().in_atomic_block:
            sql.connection().close()
        return f"The database cannot be read. Is it up, and has migrate run? {error}"
    for check in map(resolve, config().BEFORE_READY):
        try:
            if (verdict := check()) is None or verdict:
                continue
        except Exception:
            log.warning("The BEFORE_READY check %s raised.", name_of(check), exc_info=True)
        return f"The BEFORE_READY check {name_of(check)} did not pass."
    return None


def await_ready(timeout: float | timedelta = 60) -> None:
    """Return once a clean pass has covered this process's charts and BEFORE_READY has passed."""
    for pause in _pauses(timeout):
        time.sleep(pause)


async def aawait_ready(timeout: float | timedelta = 60) -> None:
    """It waits on the event loop: other async code shares the one thread on which the database is asked."""
    pauses = _pauses(timeout)
    while pause := await sync_to_async(lambda: next(pauses, None))():
        await asyncio.sleep(pause)


def _pauses(timeout: float | timedelta) -> Iterator[float]:
    deadline = time.monotonic() + (timeout.total_seconds() if isinstance(timeout, timedelta) else timeout)
    while reason := why_unready():
        if time.monotonic() >= deadline:
            raise TimeoutError(reason)
        yield POLL_SECONDS
