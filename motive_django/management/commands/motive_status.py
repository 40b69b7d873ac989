import json
from collections.abc import Iterator
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.core.serializers.json import DjangoJSONEncoder
from django.db import Error

from motive_django.services.workers import health
from motive_django.stores.queries.counts import CALM


class Command(BaseCommand):
    help = "Report on the engine. Exit with 0 if all is well, 1 if something needs an operator, 2 if work has stopped."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--json", action="store_true", dest="as_json", help="Print one JSON object.")

    def handle(self, *args: Any, as_json: bool, **options: Any) -> None:
        try:
            report = health.report()
        except Error as error:
            problem = f"The database cannot be reached or read. Is it up, and has migrate run? {error}"
            raise CommandError(problem, returncode=2) from error
        self.stdout.write(_json(report) if as_json else "\n".join(_lines(report)))
        if not report.worker_alive:
            raise CommandError(
                "No worker has been seen lately. Run `manage.py motive_worker`, or a Celery worker.", returncode=2
            )
        if report.unready:
            raise CommandError(f"Not ready. {report.unready}", returncode=2)
        if report.stalled:
            raise CommandError(f"Work waits behind runs that seem to hang: {', '.join(report.stalled)}.", returncode=1)
        if report.needs_attention:
            raise CommandError("Something needs an operator. See the overview in the admin.", returncode=1)


def _json(report: health.Report) -> str:
    more = {"states": [group._asdict() for group in report.states], "needs_attention": report.needs_attention}
    return json.dumps(vars(report) | more, cls=DjangoJSONEncoder, indent=2)


def _lines(report: health.Report) -> Iterator[str]:
    def bounded(count: int, total: int) -> str:
        """Counting stops at the report's limit, and a plus sign says that there may be more."""
        return f"{count:,}{'+' if total >= report.limit else ''}"

    for chart, counts in report.statuses.items():
        groups = [group for group in report.states if group.chart == chart]
        about = "about " if any(group.estimated for group in groups) else ""
        troubled = [f"{bounded(n, report.total(s))} {s}" for s, n in counts.items() if n and s not in CALM]
        yield f"{chart}: " + ", ".join([*troubled, *(f"{about}{counts[s]:,} {s}" for s in CALM)])
        for group in groups:
            yield f"  {group.state}: {'about ' if group.estimated else ''}{group.instances:,}"
    yield f"Failures that wait for an operator: {bounded(report.open_failures, report.open_failures)}"
    yield f"Outbox backlog: {bounded(report.backlog, report.backlog)}, the oldest {report.backlog_seconds:,.0f} s old"
    yield f"Message lag: {report.message_lag_seconds:,.0f} s"
    yield f"Oldest open transaction: {report.oldest_transaction_seconds:,.0f} s"
    for name, moment in (("Worker last seen", report.worker_seen_at), ("Last scanner pass", report.scanner_passed_at)):
        yield f"{name}: {moment.isoformat(timespec='seconds') if moment else 'never'}"
    yield f"Ready: {'no' if report.unready else 'yes'}"
