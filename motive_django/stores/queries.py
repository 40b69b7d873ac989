"""QuerySets of instances: who sees which, in what state, with what status."""

import re
from collections.abc import Collection
from datetime import datetime
from typing import Any

from django.db import router
from django.db.models import Case, Exists, OuterRef, Q, QuerySet, TextField, Value, When
from django.db.models.functions import Cast, Concat

from motive_django.chart.actors import GROUP, Actor
from motive_django.models import Assignment, Instance, Message, OutboxIntent
from motive_django.stores import sql


def in_states(instances: QuerySet[Instance], leaves: Collection[str], *, parallel: bool) -> QuerySet[Instance]:
    if parallel:
        return instances.filter(state__regex=f"(^|,)({'|'.join(map(re.escape, leaves))})(,|$)")
    return instances.filter(state__in=leaves)


def assignments(actor: Actor) -> QuerySet[Assignment]:
    """The assignments of an actor and of its groups, in one query."""
    return sql.rows(Assignment).filter(assignee__in=_assignee_keys(actor))


def _assignee_keys(actor: Actor) -> Any:
    user = actor.user
    if not hasattr(user, "groups"):
        return [actor.key]
    db = router.db_for_write(type(user))
    text = TextField()
    groups = user.groups.using(db).annotate(key=Concat(Value(GROUP), Cast("pk", text), output_field=text))
    if db != sql.alias():
        return [actor.key, *groups.values_list("key", flat=True)]
    own = type(user)._base_manager.using(db).filter(pk=user.pk).annotate(_key=Value(actor.key, text))
    # A union, not an OR, so that both halves are looked up in the index.
    return groups.order_by().values("key").union(own.order_by().values("_key"), all=True)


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
