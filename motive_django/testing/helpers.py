"""Doing a worker's job inline, moving the clock, crashing on purpose, and writing any snapshot."""

import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from uuid import uuid4

from pydantic_core import to_json

from motive_django.chart import registry
from motive_django.chart.definition import Chart, Context, Ref, Role
from motive_django.chart.errors import MotiveError, suggest
from motive_django.services.maintenance.seed import overwrite
from motive_django.services.step import access, reporting
from motive_django.services.workers import inline
from motive_django.services.workers.queues import all_queues
from motive_django.stores import sql


class Crash(BaseException):
    """Stands for the death of the process, so no `except Exception` tidies up after it."""


def drain(*, raise_errors: bool = False) -> int:
    """Run all due work and one scanner pass, inline. Gives the number of jobs and messages dealt with."""
    raised: list[Exception] = []
    done = inline.drain(all_queues(), raised)
    if raised and raise_errors:
        raise raised[0]
    return done


@contextmanager
def fast_forward(span: timedelta) -> Iterator[None]:
    """Move the clock from one due time to the next, draining at each. The block runs when `span` has passed."""
    before, drained_at = sql.clock_offset, sql.now()
    end = drained_at + span
    try:
        drain()
        # The clock runs on during a drain, so what fell due meanwhile may have been left.
        while (due := inline.next_due(drained_at)) and due < end:
            sql.clock_offset += max(due - sql.now(), timedelta(0))
            drained_at = sql.now()
            drain()
        sql.clock_offset = before + span
        drain()
        yield
    finally:
        sql.clock_offset = before


@contextmanager
def travel(span: timedelta) -> Iterator[None]:
    """Move the engine's clock in this process, for the length of the block."""
    sql.clock_offset += span
    try:
        yield
    finally:
        sql.clock_offset -= span


@contextmanager
def crash_at(point: str, *, kill: bool = False) -> Iterator[None]:
    """Raise `Crash` at a named boundary or, with `kill`, end the process there with SIGKILL."""
    if point not in reporting.CRASH_POINTS:
        known = ", ".join(reporting.CRASH_POINTS)
        raise MotiveError(f'No crash point "{point}".{suggest(point, reporting.CRASH_POINTS)} There are: {known}.')

    def crash() -> None:
        if kill:
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        raise Crash(point)

    reporting.crash_hooks[point] = crash
    try:
        yield
    finally:
        reporting.crash_hooks.pop(point, None)


def seed(
    chart: type[Chart[Any]],
    id: access.Id | None = None,
    *,
    actor: Any,
    state: str | Sequence[str] | None = None,
    context: Context | Mapping[str, Any] | str | None = None,
    version: int | None = None,
    tenant: Role | None = None,
) -> Ref:
    """Write any snapshot, legal or not, over the instance or as a new one. Text is stored as it is.

    Nothing is validated, no action runs, and no timer or child starts. The states' assignees are stored.
    """
    machine, owner = registry.use(chart), access.as_actor(actor)
    names = machine.initial_plan.state if state is None else [state] if isinstance(state, str) else sorted(state)
    text = context if isinstance(context, str) else to_json(context or {}, by_alias=False).decode()
    key = access.key_of(machine, uuid4() if id is None else id, owner)
    return Ref(overwrite(machine, key, owner, tuple(names), text, version or machine.version, tenant))
