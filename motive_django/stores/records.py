"""Failure records."""

from datetime import datetime
from typing import Any

from motive_django.models import Failure, Instance, OutboxIntent
from motive_django.stores import sql


def add(**values: Any) -> None:
    sql.rows(Failure).create(**values, at=sql.now())


def has_open(ref: str) -> bool:
    return sql.rows(Failure).filter(ref=ref, open=True).exists()


def close(ref: str, target: str, *, but: str) -> None:
    where = 'ref = %s AND "open" AND target = %s AND kind <> %s'
    sql.execute(f'UPDATE {Failure._meta.db_table} SET "open" = FALSE WHERE {where}', [ref, target, but])


def forget(before: datetime, limit: int) -> int:
    """Delete old records, but none that still waits for an operator or explains a stuck instance."""
    instances = sql.rows(Instance)
    old = sql.rows(Failure).filter(at__lte=before, open=False)
    old = old.exclude(ref__in=instances.filter(parked__isnull=False).values("ref"))
    old = old.exclude(ref__in=instances.filter(quarantined__isnull=False).values("ref"))
    old = old.exclude(ref__in=sql.rows(OutboxIntent).filter(troubled=True).values("instance__ref"))
    numbers = list(old.order_by("at").values_list("number", flat=True)[:limit])
    return sql.rows(Failure).filter(number__in=numbers).delete()[0] if numbers else 0
