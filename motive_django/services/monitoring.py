"""How the engine as a whole is doing: one report for the admin, `motive_status` and Prometheus."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta

from motive_django.chart import registry
from motive_django.conf import config
from motive_django.models import Instance
from motive_django.services import readiness
from motive_django.services.reading import Status
from motive_django.stores import census, sql

LIMIT = 100_000  # rows that a monitor counts before it says "at least"
SILENCE = timedelta(minutes=1)  # a worker is seen about once a second, or on SQLite at each `scans.HEARTBEAT`
NEED_A_PERSON = (Status.QUARANTINED, Status.PARKED, Status.FAULTED)


@dataclass(frozen=True)
class Report:
    states: list[census.Group]
    statuses: dict[str, dict[str, int]]  # by chart
    open_failures: int
    backlog: int
    backlog_seconds: float  # the age of its oldest intent
    message_lag_seconds: float  # how long the most overdue message has been ready
    limit: int  # where the counts of trouble and of the backlog stop
    worker_seen_at: datetime | None
    worker_alive: bool
    scanner_passed_at: datetime | None
    unready: str | None

    def total(self, status: str) -> int:
        return sum(counts[status] for counts in self.statuses.values())

    @property
    def needs_attention(self) -> bool:
        return bool(self.open_failures or any(map(self.total, NEED_A_PERSON)))


def report(limit: int = LIMIT) -> Report:
    now, states, scanners = sql.now(), census.groups(), census.scanners()
    oldest = census.backlog().values_list("created_at", flat=True).first()
    seen_at = max((scanner.seen_at for scanner in scanners), default=None)
    token = registry.token()
    return Report(
        states=states,
        statuses=_statuses(states, now, limit),
        open_failures=census.count(census.open_records(), limit),
        backlog=census.count(census.backlog(), limit),
        backlog_seconds=_since(oldest, now),
        message_lag_seconds=_since(census.first_mail_due(), now),
        limit=limit,
        worker_seen_at=seen_at,
        # A worker that died holding the lease keeps the others from it until that lapses.
        worker_alive=seen_at is not None and now - seen_at < config().LEASE + SILENCE,
        scanner_passed_at=next((scanner.passed_at for scanner in scanners if scanner.token == token), None),
        unready=readiness.why_unready(),
    )


def _statuses(states: list[census.Group], now: datetime, limit: int) -> dict[str, dict[str, int]]:
    totals = Counter[str](dict.fromkeys(registry.charts, 0))
    for group in states:
        totals[group.chart] += group.instances
    troubled = {
        status: Counter(found.values_list("chart", flat=True)[:limit])
        for status, found in census.by_status(sql.rows(Instance), now).items()
        if status != Status.RUNNING
    }
    statuses = {}
    for chart in sorted(set(totals).union(*troubled.values())):
        counts = {status: found[chart] for status, found in troubled.items()}
        statuses[chart] = counts | {Status.RUNNING.value: max(totals[chart] - sum(counts.values()), 0)}
    return statuses


def _since(moment: datetime | None, now: datetime) -> float:
    return max((now - moment).total_seconds(), 0) if moment else 0
