"""How the engine as a whole is doing: one report for the admin, `motive_status` and Prometheus."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from asgiref.sync import sync_to_async
from django.db import Error

from motive_django.chart import registry
from motive_django.chart.definition import name_of
from motive_django.conf import get_settings, resolve
from motive_django.models import Instance
from motive_django.services.step.reporting import log
from motive_django.stores import messages, scanners, sql
from motive_django.stores.queries import counts
from motive_django.stores.queries.counts import Status

LIMIT = 100_000  # rows that a monitor counts before it says "at least"
SILENCE = timedelta(minutes=1)  # a worker is seen about once a second, or on SQLite at each `scanners.HEARTBEAT`
NEED_A_PERSON = (Status.QUARANTINED, Status.PARKED, Status.FAULTED)

POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Report:
    states: list[counts.Group]
    statuses: dict[str, dict[str, int]]  # by chart
    open_failures: int
    backlog: int
    backlog_seconds: float  # the age of its oldest intent
    stalled: list[str]  # the handlers, activities and effects whose work waits behind runs that hang
    message_lag_seconds: float  # how long the most overdue message has been ready
    oldest_transaction_seconds: float
    limit: int  # where the counts of trouble and of the backlog stop
    worker_seen_at: datetime | None
    worker_alive: bool
    scanner_passed_at: datetime | None
    unready: str | None

    def total(self, status: str) -> int:
        return sum(of_chart[status] for of_chart in self.statuses.values())

    @property
    def needs_attention(self) -> bool:
        return bool(self.open_failures or self.stalled or any(map(self.total, NEED_A_PERSON)))


def report(limit: int = LIMIT) -> Report:
    now, states, seen_at = sql.now(), counts.groups(), scanners.last_seen()
    oldest = counts.backlog().values_list("created_at", flat=True).first()
    first_due = min(messages.charts_due(registry.charts).values(), default=None)
    return Report(
        states=states,
        statuses=_statuses(states, now, limit),
        open_failures=counts.count(counts.open_records(), limit),
        backlog=counts.count(counts.backlog(), limit),
        backlog_seconds=_since(oldest, now),
        stalled=counts.stalled(now),
        message_lag_seconds=_since(first_due, now),
        oldest_transaction_seconds=_since(counts.oldest_transaction(), now),
        limit=limit,
        worker_seen_at=seen_at,
        worker_alive=_is_alive(seen_at, now),
        scanner_passed_at=scanners.passed_at(registry.deployment_hash()),
        unready=why_unready(),
    )


def _statuses(states: list[counts.Group], now: datetime, limit: int) -> dict[str, dict[str, int]]:
    """Only trouble is counted. The rest of a chart's instances are running, or have finished."""
    calm = Counter[tuple[str, bool]]({(chart, False): 0 for chart in registry.charts})  # by chart and `done`
    for group in states:
        calm[group.chart, group.finished] += group.instances
    troubled = {}
    for status, found in counts.by_status(sql.rows(Instance), now).items():
        if status != Status.RUNNING:
            rows = list(found.values_list("chart", "done")[:limit])
            troubled[status] = Counter(chart for chart, _ in rows)
            calm.subtract(rows)
    statuses = {}
    for chart in sorted({chart for chart, _ in calm}):
        statuses[chart] = {status: by_chart[chart] for status, by_chart in troubled.items()}
        statuses[chart][Status.RUNNING.value] = max(calm[chart, False], 0)  # an estimate may have been too low
        statuses[chart][counts.FINISHED] = max(calm[chart, True], 0)
    return statuses


def trouble(limit: int) -> dict[str, int]:
    """How many instances have each status that needs a person, and how many records wait. It runs no project code."""
    found = counts.by_status(sql.rows(Instance), sql.now())
    statuses = {status.value: counts.count(found[status], limit) for status in NEED_A_PERSON}
    return statuses | {"records": counts.count(counts.open_records(), limit)}


def work_waits_for_a_worker() -> bool:
    if _is_alive(scanners.last_seen(), sql.now()):
        return False
    return counts.backlog().exists() or bool(messages.charts_due(registry.charts))


def _is_alive(seen_at: datetime | None, now: datetime) -> bool:
    # A worker that died holding the lease keeps the others from it until that lapses.
    return seen_at is not None and now - seen_at < get_settings().LEASE + SILENCE


def _since(moment: datetime | None, now: datetime) -> float:
    return max((now - moment).total_seconds(), 0) if moment else 0


def why_unready() -> str | None:
    try:
        if not scanners.is_ready(registry.deployment_hash()):
            return "No worker with these charts has finished a clean pass. Is one running?"
    except Error as error:
        if not sql.connection().in_atomic_block:
            sql.connection().close()
        return f"The database cannot be read. Is it up, and has migrate run? {error}"
    for check in map(resolve, get_settings().BEFORE_READY):
        if not _passes(check):
            return f"The BEFORE_READY check {name_of(check)} did not pass."
    return None


def _passes(check: Callable[[], object]) -> bool:
    try:
        verdict = check()
        return verdict is None or bool(verdict)
    except Exception:
        log.warning("The BEFORE_READY check %s raised.", name_of(check), exc_info=True)
        return False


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
    """Yield a time to sleep for as long as the site is not ready."""
    deadline = time.monotonic() + (timeout.total_seconds() if isinstance(timeout, timedelta) else timeout)
    while reason := why_unready():
        if time.monotonic() >= deadline:
            raise TimeoutError(reason)
        yield POLL_SECONDS
