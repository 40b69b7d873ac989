"""What an operator reads and changes of one instance, or of one person. Every read is bounded."""

import json
from collections.abc import Collection
from datetime import datetime
from typing import Any

from django.db.models import Count, Max, Q, QuerySet

from motive_django.fields import parse_call
from motive_django.models import Assignment, DiaryEntry, EffectClaim, Failure, Instance, Message, OutboxIntent
from motive_django.stores import sql

# The kinds of failure record that say what an operator did.
ACTIONS = (
    "pause", "resume", "retry", "skip", "record_receipt", "release_claim", "acknowledge", "repair", "purge", "erase",
)  # fmt: skip
ERASED = "erased:"  # stands in the diary for a person who was erased
ERASED_RECEIPT = json.dumps(ERASED)  # a claim with no receipt would be open again
# The kinds of failure record that can quote an effect's receipt or its error.
OF_EFFECTS = ("effect-failed", "effect-unknown", "commit-failed", "draft-changed", "late-receipt", "released")
BLANK = {"detail": "The details were erased.", "trace": "", "content": None, "request_id": None, "digest": None}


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


def scrub(ref: str) -> None:
    """Leave of a deleted instance's closed records only which operator did what, and when."""
    found = records(ref).filter(open=False)
    found.exclude(kind__in=ACTIONS).delete()
    found.update(detail="")


def owned_by(person: str) -> dict[str, str]:
    """The token of each instance, by its ref."""
    return dict(sql.rows(Instance).filter(owner=person).values_list("ref", "token"))


def blank_waiting(ref: str, claim: str | None) -> None:
    """Empty a deleted instance's waiting records. Delete those that only mattered to it, or to its unspent claim."""
    waiting(ref).filter(Q(kind="unassigned") | (Q(target=claim) & ~Q(kind="late-receipt"))).delete()
    waiting(ref).update(**BLANK, actor="")


def queued_events(instance: int, but: str) -> list[str]:
    """The names of the queued events and outcomes, except those that one actor sent."""
    queued = sql.rows(Message).filter(instance=instance, due_at__isnull=False).exclude(kind="timer")
    return list(queued.exclude(actor=but).order_by("number").values_list("name", flat=True))


def touched_by(person: str) -> list[int]:
    """The instances that may have a trace of a person. No index serves the diary's actor: steps would pay for it."""
    sources: list[QuerySet[Any]] = [
        sql.rows(DiaryEntry).filter(_steps_of(person)),
        sql.rows(Message).filter(actor=person),
        sql.rows(Assignment).filter(assignee=person),
        sql.rows(OutboxIntent).filter(state__isnull=False, payload__contains=json.dumps(person)),
        sql.rows(EffectClaim).filter(call__contains=json.dumps(person)),
        sql.rows(EffectClaim).filter(call__contains=json.dumps(ERASED), spent=False),  # a receipt may have come since
    ]
    return sorted({number for rows in sources for number in rows.values_list("instance", flat=True).distinct()})


def frozen() -> list[int]:
    return list(sql.rows(Instance).filter(claim_due__isnull=False).values_list("number", flat=True))


def _steps_of(person: str) -> Q:
    # Release 0.1 left the receipts of those whom it erased.
    return Q(actor=person) | (Q(actor=ERASED, receipt__isnull=False) & ~Q(receipt=ERASED_RECEIPT))


def anonymise_steps(instance: int, person: str) -> set[tuple[datetime, str | None]]:
    """Gives the time and the receipt of each step that had one."""
    steps = sql.rows(DiaryEntry).filter(_steps_of(person), instance=instance)
    paid = steps.filter(receipt__isnull=False)
    found = set(paid.values_list("at", "receipt"))
    paid.update(actor=ERASED, payload="{}", receipt=ERASED_RECEIPT)
    steps.update(actor=ERASED, payload="{}")
    return found


def anonymise_activities(instance: int, person: str) -> list[str]:
    """They will run without the command that started them. Gives their keys."""
    keys = []
    for row in intents(instance).filter(state__isnull=False):
        if (task := parse_call(row.payload)).get("actor") == person:
            payload = json.dumps(task | {"actor": ERASED, "event": None, "payload": None})
            intents(instance, row.key).update(payload=payload)
            keys.append(row.key)
    return keys


def unsend(instance: int, person: str) -> list[str]:
    """Delete a person's queued commands, and give their names. A row that only keeps a request id taken stays."""
    sent = sql.rows(Message).filter(instance=instance, actor=person)
    names = list(sent.values_list("name", flat=True))
    sent.filter(due_at__isnull=False).delete()
    sent.update(actor=ERASED)
    return names


def blank_records(ref: str, person: str, targets: Collection[str], others_claims: Collection[str]) -> None:
    """Empty the records about these targets, and the closed ones about released claims, whose sender is unknown."""
    released = Q(kind__in=OF_EFFECTS, open=False) & ~Q(target__in=others_claims)
    found = records(ref).filter(Q(target__in=targets) | released, actor__in=("", person))
    found.exclude(kind__in=(*ACTIONS, "abandoned")).exclude(kind="dropped", open=True).update(**BLANK)


def anonymise_records(person: str) -> None:
    found = sql.rows(Failure).filter(actor=person).exclude(kind__in=ACTIONS)
    found.filter(open=False).delete()
    found.update(**BLANK, actor=ERASED)
