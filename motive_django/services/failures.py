"""Failure records, the log, and signals."""

import logging
from traceback import format_exception, format_exception_only
from typing import Any

from django.db import transaction
from django.dispatch import Signal

from motive_django.chart import registry
from motive_django.chart.errors import Refused, printable
from motive_django.stores import records, snapshot_store, sql

log = logging.getLogger("motive_django")

MAX_TEXT = 20_000  # of a detail or a traceback: an exception can quote a whole response


def record(
    chart: str,
    ref: str,
    kind: str,
    why: BaseException | str,
    *,
    target: str = "",
    content: str | None = None,
    actor: str = "",
    open: bool = False,
) -> None:
    if isinstance(why, Refused) and why.code in ("internal-error", "draft-unreadable"):
        why = why.__cause__ or why
    error = why if isinstance(why, BaseException) else None
    detail = printable(("".join(format_exception_only(error)) if error else str(why))[:MAX_TEXT])
    records.add(
        chart=chart,
        ref=ref,
        kind=kind,
        target=target,
        detail=detail.strip(),
        trace=printable("".join(format_exception(error))[-MAX_TEXT:]) if error else "",
        content=None if content is None else snapshot_store().seal(content),
        actor=actor,
        open=open,
    )
    fields = {"chart": chart, "ref": ref, "kind": kind, "target": target, "actor": actor}
    level = logging.INFO if actor else logging.WARNING
    log.log(level, "%s %s %s: %r", kind, chart, ref, detail.strip(), exc_info=error, extra={"motive": fields})


def close(ref: str, target: str) -> None:
    """A claim is settled, so what waited for that no longer needs a person. A second receipt still does."""
    records.close(ref, target, but="late-receipt")


def announce(signal: Signal, chart: str, **named: Any) -> None:
    if signal.receivers:
        # Django matches senders by identity, which a name read from the database does not have.
        sender = registry.charts.get(chart)
        transaction.on_commit(lambda: signal.send_robust(sender, chart=chart, **named), using=sql.alias())
