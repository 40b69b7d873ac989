"""A collector for prometheus_client, which the `prometheus` extra installs."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from motive_django.services.step.outages import OUTAGES
from motive_django.services.workers import health
from motive_django.stores import sql


class MotiveCollector(Collector):
    """Reads the database at each scrape, so one process reports for the whole deployment."""

    def describe(self) -> list[GaugeMetricFamily]:
        # Without this, registering would collect, and so query the database while Django starts.
        return []

    def collect(self) -> Iterator[GaugeMetricFamily]:
        report = _report()
        yield GaugeMetricFamily("motive_up", "Whether the database answered.", value=report is not None)
        if report is None:
            return
        statuses = GaugeMetricFamily("motive_instances", "Instances by engine status.", labels=["chart", "status"])
        for chart, counts in report.statuses.items():
            for status, count in counts.items():
                statuses.add_metric([chart, status], count)
        yield statuses
        states = GaugeMetricFamily("motive_state_instances", "Instances by state.", labels=["chart", "state"])
        for group in report.states:
            states.add_metric([group.chart, group.state], group.instances)
        yield states
        passed_at = report.scanner_passed_at.timestamp() if report.scanner_passed_at else 0
        for name, meaning, value in (
            ("open_failures", "Failure records that wait for an operator.", report.open_failures),
            ("outbox_backlog", "Intents and activities that workers have not finished yet.", report.backlog),
            ("outbox_oldest_seconds", "The age of the oldest of them.", report.backlog_seconds),
            ("stalled", "Handlers, activities and effects whose runs seem to hang.", len(report.stalled)),
            ("message_lag_seconds", "How long the most overdue message has been ready.", report.message_lag_seconds),
            ("oldest_transaction_seconds", "The age of the oldest transaction.", report.oldest_transaction_seconds),
            ("worker_alive", "Whether a worker has been seen lately.", report.worker_alive),
            ("scanner_pass_timestamp_seconds", "When the last pass over these charts ended.", passed_at),
            ("ready", "The answer of motive_ready.", report.unready is None),
        ):
            yield GaugeMetricFamily(f"motive_{name}", meaning, value=value)


def _report() -> health.Report | None:
    """None means that the database did not answer."""
    db = sql.connection()
    was_open = db.connection is not None
    try:
        return health.report()
    except OUTAGES:
        return None
    finally:
        # The client's own HTTP server gives each scrape a thread, and Django never closes its connection.
        if not was_open:
            db.close()
        elif not db.in_atomic_block:
            db.close_if_unusable_or_obsolete()
