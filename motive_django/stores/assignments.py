"""Assignments: for whom an instance waits, and which instances an actor sees because of them."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.contrib.auth import get_user_model
from django.db import router
from django.db.models import Model, QuerySet, TextField, Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Cast, Concat

from motive_django.chart.definition import GROUP, USER, Actor
from motive_django.models import Assignment, Instance
from motive_django.stores import sql
from motive_django.stores.sql import ASSIGNMENT, INSTANCE, Statement


def of_actor(actor: Actor) -> QuerySet[Assignment]:
    """The assignments of an actor and of its groups, in one query."""
    return sql.rows(Assignment).filter(assignee__in=RawSQL(*_keys(actor)))


def waiting_for(actor: Actor, chart: str | None) -> QuerySet[Instance]:
    return _instances(*_assigned(actor, "TRUE"), chart)


def shown_to(actor: Actor, chart: str) -> QuerySet[Instance]:
    """The instances that an actor owns, or is or was assigned."""
    assigned, params = _assigned(actor, "FALSE, TRUE")
    own = f"SELECT number FROM {INSTANCE} WHERE owner = %s AND chart = %s"
    return _instances(f"{assigned} UNION ALL {own}", [*params, actor.key, chart], chart)


def _instances(select: str, params: Sequence[Any], chart: str | None) -> QuerySet[Instance]:
    # PostgreSQL assumes that an array is short, and so looks its rows up rather than scanning every instance.
    select = f"SELECT unnest(ARRAY({select}))" if sql.is_postgres() else select
    found = sql.rows(Instance).filter(number__in=RawSQL(select, params))
    # The cast keeps SQLite, which seldom has statistics, from walking the whole chart in its index.
    return found.alias(named=Cast("chart", TextField())).filter(named=chart) if chart else found


def _assigned(actor: Actor, open: str) -> Statement:
    keys, params = _keys(actor)
    select = f'SELECT instance_id FROM {ASSIGNMENT} WHERE "open" IN ({open}) AND assignee'
    if not sql.is_postgres():
        return f"{select} IN ({keys})", params
    # When one group has most of the work, the planner expects as much of every key. ORDER BY forces the index.
    each = f'{select} = mine.assignee ORDER BY "open", instance_id'
    return f"SELECT instance_id FROM ({keys}) mine (assignee), LATERAL ({each}) found", params


def _keys(actor: Actor) -> Statement:
    """A query for the keys that stand for an actor: its own, and those of its groups."""
    user: Any = actor.user
    keys = [actor.key]
    if isinstance(user, Model) and _has_groups(user):
        db, text = router.db_for_write(user._meta.model), TextField()
        key = Concat(Value(GROUP), Cast("pk", text), output_field=text)
        groups = actor.user.groups.using(db).order_by().values_list(key, flat=True)
        if db == sql.alias():
            select, params = groups.query.get_compiler(db).as_sql()
            return f"SELECT %s UNION ALL {select}", [actor.key, *params]
        keys += groups
    return "VALUES " + ", ".join(["(%s)"] * len(keys)), keys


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
    members = everyone.filter(groups__in=[int(pk) for pk in groups]) if _has_groups(model) else ()
    found = {*everyone.filter(pk__in=users), *members}
    return [Actor.of(user) for user in sorted(found, key=lambda user: user.pk) if user.is_active] + others


def unassign(key: str) -> list[tuple[str, str, str]]:
    """Delete the assignments of an assignee. Return the chart, ref and state of those that were open."""
    rows = sql.rows(Assignment).filter(assignee=key)
    waiting = list(rows.filter(open=True).values_list("instance__chart", "instance__ref", "state"))
    rows.delete()
    return waiting


def add(assignments: Iterable[tuple[int, str, str]]) -> None:
    """Each is the number of an instance, a state and an assignee's key."""
    rows = ((*assignment, True) for assignment in assignments)
    reopen = 'ON CONFLICT (instance_id, assignee, state) DO UPDATE SET "open" = TRUE'
    sql.insert(ASSIGNMENT, ("instance_id", "state", "assignee", "open"), rows, reopen)
