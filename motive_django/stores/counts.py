"""Finding and counting across all instances, at a cost that does not grow with the tables."""

from datetime import datetime
from random import Random
from typing import Any, NamedTuple

from django.db.models import Case, Count, Exists, Max, OuterRef, Q, QuerySet, Subquery, Value, When
from django.db.models.functions import Coalesce

from motive_django.models import Failure, Instance, Message, OutboxIntent, Scanner
from motive_django.stores import sql
from motive_django.stores.sql import INSTANCE

LIMIT = 1000  # rows that a page counts or lists
EXACT = 20_000  # a table this small is counted whole, in a few milliseconds
SAMPLE = 500  # of a larger one: an estimate's standard error is then at most 2.3% of the range of numbers
MAX_GROUPS = 500  # parallel regions can multiply a chart's configurations without bound

# Hops from each (chart, state) in the index to the next, so it costs one or two probes for each.
_NEXT = f"SELECT number FROM {INSTANCE} WHERE {{}} ORDER BY chart, state, number LIMIT 1"
_GROUPS = (
    "WITH RECURSIVE found(chart, state, hops) AS ("
    f"SELECT chart, state, 1 FROM {INSTANCE} WHERE number = ({_NEXT.format('1 = 1')}) UNION ALL "
    f"SELECT head.chart, head.state, hops + 1 FROM found JOIN {INSTANCE} head ON head.number = coalesce("
    f"({_NEXT.format('chart = found.chart AND state > found.state')}), ({_NEXT.format('chart > found.chart')})"
    f") WHERE hops < {MAX_GROUPS}) "
)


class Group(NamedTuple):
    chart: str
    state: str
    instances: int
    estimated: bool


def configurations() -> list[tuple[str, str]]:
    """Each chart and stored state that has instances."""
    return sql.query(f"{_GROUPS} SELECT chart, state FROM found")


def groups() -> list[Group]:
    """Instances by chart and state. Small groups are counted; in a large table, large ones are estimated."""
    members = f"SELECT 1 FROM {INSTANCE} WHERE chart = found.chart AND state = found.state ORDER BY number"
    counted = sql.query(
        f"{_GROUPS} SELECT chart, state, (SELECT count(*) FROM ({members} LIMIT {LIMIT}) few) FROM found"
    )
    scale, sampled = _sample()
    return [
        Group(chart, state, count, False)
        if count < LIMIT
        else Group(chart, state, max(count, round(sampled.get((chart, state), 0) * scale)), scale > 1)
        for chart, state, count in counted
    ]


def _sample() -> tuple[float, dict[tuple[str, str], int]]:
    """Counts among some numbers of the table's range, and how many numbers each one stands for."""
    [(low, high)] = sql.query(f"SELECT (SELECT min(number) FROM {INSTANCE}), (SELECT max(number) FROM {INSTANCE})")
    scale, where, numbers = 1.0, "1 = 1", []
    if low is not None and high - low >= EXACT:
        # One from each stretch, and seeded: a graph of these counts should not flicker.
        scale, jitter = (high - low + 1) / SAMPLE, Random(0)
        numbers = [low + int((index + jitter.random()) * scale) for index in range(SAMPLE)]
        where = f"number IN ({sql.marks(numbers)})"
    found = sql.query(f"SELECT chart, state, count(*) FROM {INSTANCE} WHERE {where} GROUP BY chart, state", numbers)
    return scale, {(chart, state): count for chart, state, count in found}


def by_status(instances: QuerySet[Instance], now: datetime) -> dict[str, QuerySet[Instance]]:
    """`queries.with_status`, asked in such a way that the partial indexes answer."""
    intents, messages = sql.rows(OutboxIntent), sql.rows(Message).filter(retry_at__isnull=False)
    free = instances.filter(quarantined=None, parked=None)
    lapsed = Q(fence__isnull=False, due_at__lte=now)
    # Leases have no index, which every delivery would pay for. Workers claim the oldest rows first.
    numbers = intents.order_by("number").values("number")
    oldest = (Subquery(numbers[:1]), Coalesce(Subquery(numbers[LIMIT : LIMIT + 1]), Subquery(numbers.reverse()[:1])))
    retried = intents.filter(troubled=True, exhausted=False).values("instance")
    recovering = retried.union(
        intents.filter(lapsed, number__range=oldest).values("instance"),
        messages.values("instance"),
        sql.rows(Instance).filter(claim_due__lte=now).values("number"),
        all=True,
    )
    return {
        "quarantined": instances.filter(quarantined__isnull=False),
        "parked": instances.filter(quarantined=None, parked__isnull=False),
        "faulted": free.filter(_has(_exhausted())),
        "recovering": free.filter(~_has(_exhausted()), number__in=recovering),
        "running": free.exclude(claim_due__lte=now).filter(
            ~_has(intents.filter(Q(troubled=True) | lapsed)), ~_has(messages)
        ),
    }


def has_open_record() -> Exists:
    return Exists(open_records().filter(ref=OuterRef("ref")))


def needs_attention() -> Q:
    return Q(quarantined__isnull=False) | Q(parked__isnull=False) | _has(_exhausted()) | has_open_record()


def _exhausted() -> QuerySet[OutboxIntent]:
    return sql.rows(OutboxIntent).filter(troubled=True, exhausted=True)


def _has(rows: QuerySet[Any]) -> Exists:
    return Exists(rows.filter(instance=OuterRef("pk")))


def open_records() -> QuerySet[Failure]:
    return sql.rows(Failure).filter(open=True)


def backlog() -> QuerySet[OutboxIntent]:
    """Intents and activities that workers have yet to settle, oldest first."""
    return sql.rows(OutboxIntent).filter(exhausted=False).order_by("number")


def first_mail_due() -> datetime | None:
    takers = sql.rows(Instance).filter(mail_due__isnull=False, claim_due=None, parked=None, quarantined=None)
    return takers.order_by("mail_due").values_list("mail_due", flat=True).first()


def scanners() -> list[Scanner]:
    return list(sql.rows(Scanner))


def count(rows: QuerySet[Any], limit: int) -> int:
    return rows.values("pk")[:limit].count()


def tally(rows: QuerySet[Any]) -> tuple[int, int]:
    """How many rows there are, and the number of the newest."""
    found = rows.aggregate(count=Count("number"), newest=Max("number", default=0))
    return found["count"], found["newest"]


def with_status(instances: QuerySet[Instance], now: datetime) -> QuerySet[Any]:
    """Annotate `status`. It is derived from the rows, so it cannot drift from them."""
    intents = sql.rows(OutboxIntent).filter(instance=OuterRef("pk"))
    messages = sql.rows(Message).filter(instance=OuterRef("pk"), retry_at__isnull=False)
    return instances.annotate(
        status=Case(
            When(quarantined__isnull=False, then=Value("quarantined")),
            When(parked__isnull=False, then=Value("parked")),
            When(Exists(intents.filter(troubled=True, exhausted=True)), then=Value("faulted")),
            When(
                Q(claim_due__lte=now)
                | Exists(messages)
                | Exists(intents.filter(troubled=True))
                | Exists(intents.filter(fence__isnull=False, due_at__lte=now)),
                then=Value("recovering"),
            ),
            default=Value("running"),
        )
    )


def status_of(number: int, now: datetime) -> str | None:
    found = with_status(sql.rows(Instance).filter(number=number), now).values_list("status", flat=True)
    return next(iter(found), None)
