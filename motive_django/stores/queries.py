"""QuerySets of instances: who sees which, in what state, with what status."""

import re
from collections.abc import Collection
from datetime import datetime
from typing import Any, cast

from django.contrib.auth import get_user_model
from django.db import router
from django.db.models import Case, Exists, Model, OuterRef, Q, QuerySet, TextField, Value, When
from django.db.models.functions import Cast, Concat

from motive_django.chart.actors import GROUP, USER, Actor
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
    if not (isinstance(user, Model) and _has_groups(user)):
        return [actor.key]
    model = user._meta.model  # not type(user): request.user is a lazy wrapper
    db = router.db_for_write(model)
    text = TextField()
    groups = cast(Any, user).groups.using(db).annotate(key=Concat(Value(GROUP), Cast("pk", text), output_field=text))
    if db != sql.alias():
        return [actor.key, *groups.values_list("key", flat=True)]
    own = model._base_manager.using(db).filter(pk=user.pk).annotate(_key=Value(actor.key, text))
    # A union, not an OR, so that both halves are looked up in the index.
    return groups.order_by().values("key").union(own.order_by().values("_key"), all=True)


def _has_groups(user: Model | type[Model]) -> bool:
    """Only Django's own groups count: the keys of another model would be mistaken for theirs."""
    return any(f.name == "groups" and f.remote_field.model._meta.label == "auth.Group" for f in user._meta.many_to_many)


def waited_for(number: int) -> list[Actor]:
    """The open assignees of an instance. A group stands for its members, and inactive users are left out."""
    keys = set(sql.rows(Assignment).filter(instance=number, open=True).values_list("assignee", flat=True))
    users, groups = ([key.removeprefix(kind) for key in keys if key.startswith(kind)] for kind in (USER, GROUP))
    others = [Actor.from_key(key) for key in sorted(keys) if not key.startswith((USER, GROUP))]
    if not users and not groups:
        return others
    model = get_user_model()
    everyone = model._base_manager.using(router.db_for_write(model))
    found = {*everyone.filter(pk__in=users), *(everyone.filter(groups__in=groups) if _has_groups(model) else ())}
    return [Actor.of(user) for user in sorted(found, key=lambda user: user.pk) if user.is_active] + others


def owned(key: str) -> QuerySet[Instance]:
    return sql.rows(Instance).filter(owner=key).defer("context")


def unassign(key: str) -> list[tuple[str, str, str]]:
    """Delete the assignments of an assignee. Gives the chart, ref and state of those that were open."""
    rows = sql.rows(Assignment).filter(assignee=key)
    waiting = list(rows.filter(open=True).values_list("instance__chart", "instance__ref", "state"))
    rows.delete()
    return waiting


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
