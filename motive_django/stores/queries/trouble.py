"""What an operator asks about trouble: why an instance has it, which descendants have it, and how receipts look."""

from datetime import datetime
from typing import Any

from django.db.models import Case, OuterRef, Q, QuerySet, Subquery, Value, When
from django.db.models.expressions import RawSQL

from motive_django.models import Child, EffectClaim, Failure, Instance, OutboxIntent
from motive_django.stores import failures, sql
from motive_django.stores.ports import ERASED_RECEIPT
from motive_django.stores.queries import counts
from motive_django.stores.queries.counts import Status
from motive_django.stores.sql import CHILD, INSTANCE

RECENT_RECEIPTS = 200  # of effects with one name, among which those of one chart are looked for
AWAITED = (
    f"WITH RECURSIVE awaited(number) AS (SELECT CAST(%s AS bigint) UNION ALL SELECT head.number FROM awaited "
    f"JOIN {CHILD} child ON child.instance_id = awaited.number AND child.waiting "
    f"JOIN {INSTANCE} head ON head.ref = child.ref) SELECT number FROM awaited"
)


def listed(instances: QuerySet[Instance], now: datetime) -> QuerySet[Any]:
    """Instances without their content, each with its `status` and whether it `has_record` that waits."""
    return counts.with_status(instances.defer("context", "memory"), now).annotate(has_record=counts.has_open_record())


def with_cause(instances: QuerySet[Any]) -> QuerySet[Any]:
    """Annotate `listed` instances with their `cause`: the number of the record that explains their trouble, if any."""
    records = failures.of_ref(OuterRef("ref")).values("number")
    exhausted = sql.rows(OutboxIntent).filter(instance=OuterRef(OuterRef("pk")), troubled=True, exhausted=True)
    causes = [
        (Q(status=Status.QUARANTINED), records.filter(kind="quarantined")),
        (Q(parked="paused"), records.filter(kind="pause")),
        (Q(status=Status.PARKED), records.filter(kind="parked")),
        (Q(status=Status.FAULTED), records.filter(kind="intent-exhausted", target__in=exhausted.values("key"))),
        (Q(has_record=True), failures.waiting(OuterRef("ref")).values("number")),
        (Q(status=Status.RECOVERING), records.filter(kind__in=failures.OF_RETRIES)),
    ]
    return instances.annotate(cause=Case(*(When(when, then=Subquery(found[:1])) for when, found in causes)))


def records(numbers: list[int]) -> dict[int, Failure]:
    return sql.rows(Failure).defer("content").in_bulk(numbers)


def children(parent: int, now: datetime) -> QuerySet[Any]:
    """A parent's children with their `key`. Those that need an operator come first, then the oldest."""
    own = sql.rows(Child).filter(instance=parent)
    link = sql.rows(Child).filter(ref=OuterRef("ref"))
    found = listed(sql.rows(Instance).filter(ref__in=own.values("ref")), now)
    is_calm = Case(When(counts.needs_attention(now), then=Value(False)), default=Value(True))
    return found.annotate(key=Subquery(link.values("key"))).order_by(is_calm, "number")


def awaited_in_trouble(parent: int, now: datetime) -> QuerySet[Instance]:
    """Those that need an operator among the children that a parent waits for, the ones that they wait for, and so on."""
    found = sql.rows(Instance).filter(counts.needs_attention(now), number__in=RawSQL(AWAITED, [parent]))
    return found.exclude(number=parent).defer("context", "memory").order_by("number")


def has_unfinished_child(parent: int) -> bool:
    """Whether a child has not finished, has work left, or has a record that waits."""
    found = sql.rows(Instance).filter(ref__in=sql.rows(Child).filter(instance=parent).values("ref"))
    return found.filter(Q(done=False) | Q(intents__isnull=False) | counts.has_open_record()).exists()


def earlier_receipts(effect: str, chart: str | None, limit: int) -> list[str]:
    """The newest receipts of an effect of one chart or, with no chart, of a function given to `run_once`."""
    spent = sql.rows(EffectClaim).filter(effect=effect, spent=True).order_by("-created_at")
    recent = sql.rows(EffectClaim).filter(pk__in=spent.values("pk")[:RECENT_RECEIPTS], instance__chart=chart)
    found = recent.exclude(receipt=ERASED_RECEIPT).order_by("-created_at").values_list("receipt", flat=True)
    return [receipt for receipt in found[:limit] if receipt]
