"""What an operator reads and changes of one instance, or of one person. Every read is bounded."""

from datetime import datetime
from typing import Any

from django.db.models import Count, Max, Q, QuerySet

from motive_django.models import DiaryEntry, Failure, Instance, Message, OutboxIntent
from motive_django.stores import sql

# The kinds of failure record that say what an operator did.
ACTIONS = (
    "pause", "resume", "retry", "skip", "record_receipt", "release_claim", "acknowledge", "repair", "purge", "erase",
)  # fmt: skip
ERASED = "erased:"  # stands in the diary for a person who was erased


def intents(instance: int, key: str | None = None) -> QuerySet[OutboxIntent]:
    return sql.rows(OutboxIntent).filter(instance=instance, **({} if key is None else {"key": key}))


def exhausted(instance: int) -> QuerySet[OutboxIntent]:
    return intents(instance).filter(troubled=True, exhausted=True)


def tally(rows: QuerySet[Any]) -> tuple[int, int]:
    """How many rows there are, and the number of the newest."""
    found = rows.aggregate(count=Count("number"), newest=Max("number", default=0))
    return found["count"], found["newest"]


def revive(rows: QuerySet[OutboxIntent], now: datetime) -> int:
    """Make the intents that failed due now, with all their attempts."""
    return rows.filter(troubled=True, fence=None).update(attempts=0, exhausted=False, due_at=now)


def withdraw(rows: QuerySet[OutboxIntent], now: datetime) -> list[OutboxIntent]:
    """Delete and give those intents that no worker is delivering."""
    idle = list(rows.filter(Q(fence=None) | Q(due_at__lte=now)).select_for_update())
    for row in idle:
        sql.rows(OutboxIntent).filter(number=row.number).delete()
    return idle


def first_intents(instance: int, limit: int) -> list[OutboxIntent]:
    """Those that failed, then the others."""
    failed = intents(instance).filter(troubled=True).order_by("-exhausted")[:limit]
    others = intents(instance).filter(troubled=False).order_by("ordered", "number")[:limit]
    return [*failed, *others][:limit]


def first_messages(instance: int, limit: int) -> list[Message]:
    return list(sql.rows(Message).filter(instance=instance, due_at__isnull=False).order_by("due_at", "number")[:limit])


def last_steps(instance: int, through: int, limit: int) -> list[DiaryEntry]:
    return list(sql.rows(DiaryEntry).filter(instance=instance, position__lte=through).order_by("-position")[:limit])


def records(ref: str) -> QuerySet[Failure]:
    # As a range, only the index on ref gives this order. Otherwise PostgreSQL may walk back through every record.
    return sql.rows(Failure).filter(ref__range=(ref, ref)).order_by("-ref", "-number")


def waiting(ref: str) -> QuerySet[Failure]:
    return records(ref).filter(open=True).order_by("ref")


def acknowledge(ref: str, through: int, unspent: str | None) -> str | None:
    """Close waiting records, but not those that settling the claim will. Gives their chart, if there were any."""
    found = waiting(ref).filter(number__lte=through)
    if unspent:
        found = found.filter(~Q(target=unspent) | Q(kind="late-receipt"))
    chart = found.values_list("chart", flat=True).first()
    return chart if found.update(open=False) else None


def scrub(ref: str, *, keep_open: bool = True) -> None:
    """Leave of a deleted instance's records only which operator did what, and when."""
    found = records(ref).filter(open=False) if keep_open else records(ref)
    found.exclude(kind__in=ACTIONS).delete()
    found.update(detail="")


def owned_by(person: str) -> dict[str, str]:
    """The token of each instance, by its ref."""
    return dict(sql.rows(Instance).filter(owner=person).values_list("ref", "token"))


def mailed_by(person: str) -> list[int]:
    return list(sql.rows(Message).filter(actor=person).values_list("instance", flat=True).distinct())


def unsend(instance: int, person: str) -> None:
    sql.rows(Message).filter(instance=instance, actor=person).delete()


def anonymise(person: str) -> None:
    """Take a person out of others' instances. No index serves the diary's actor: steps would pay for it."""
    sql.rows(DiaryEntry).filter(actor=person).update(actor=ERASED, payload="{}")
    sql.rows(Failure).filter(actor=person).exclude(kind__in=ACTIONS).delete()
