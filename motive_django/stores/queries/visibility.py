"""Which instances someone owns, is assigned or may see, as far as stored keys tell. Tenants are the caller's matter."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from django.db.models import BooleanField, Expression, F, QuerySet, TextField
from django.db.models.functions import Cast

from motive_django.models import Instance
from motive_django.stores import sql
from motive_django.stores.participants import ANSWERED, EDITOR, EXCLUDED, VIEWER
from motive_django.stores.sql import ASSIGNMENT, INSTANCE, PARTICIPANT, Statement

MANY = 3000  # from this many instances on, a page is found sooner by testing instances in its order


def relations(ref: str, keys: Sequence[str], *, participants: bool) -> list[tuple[str, str, str]]:
    """The kind, state and key of each row that names one of these keys. An assignment's kind is "open" or "past"."""
    instance = f"instance_id = (SELECT number FROM {INSTANCE} WHERE ref = %s)"
    assignee, params = sql.among_texts("assignee", keys)
    select = f"SELECT CASE WHEN \"open\" THEN 'open' ELSE 'past' END, state, assignee FROM {ASSIGNMENT} "
    select += f"WHERE {instance} AND {assignee}"
    if participants:
        holder = sql.among_texts("holder", keys)[0]
        select += f" UNION ALL SELECT kind, state, holder FROM {PARTICIPANT} WHERE {instance} AND {holder}"
    return sql.query(select, [ref, *params] * (1 + participants))


class Source(NamedTuple):
    """Rows that each give someone one instance."""

    table: str
    instance: str  # the column with the instance's number
    key: str  # and that with their key
    keys: Sequence[str]
    condition: Statement
    order: str  # the rest of the index that begins with `key`
    unless: Statement = ("", ())  # a further condition, which needs more than that index

    @property
    def where(self) -> Statement:
        return _joined([self.condition, self.unless], "")

    def numbers(self) -> Statement:
        where, params = self.where
        rows = f"{self.table} source WHERE {where} AND {self.key} = mine.value"
        # When one group has most of the work, the planner expects as much of every key. These forms force the index.
        if not sql.is_postgres():
            return f"SELECT {self.instance} FROM json_each(%s) mine CROSS JOIN {rows}", [json.dumps(self.keys), *params]
        each = f"SELECT {self.instance} FROM {rows} ORDER BY {self.order}"
        return f"SELECT found.* FROM unnest(%s::text[]) mine (value), LATERAL ({each}) found", [[*self.keys], *params]

    def gives(self, number: str) -> Statement:
        (where, params), (among, keys) = self.where, sql.among_texts(self.key, self.keys)
        # With EXISTS, PostgreSQL could choose to read all their rows at once.
        one = f"SELECT 1 FROM {self.table} source WHERE source.{self.instance} = {number} AND {where} AND {among}"
        return f"({one} LIMIT 1) IS NOT NULL", [*params, *keys]


def owned(key: str, chart: str) -> Source:
    return Source(INSTANCE, "number", "owner", [key], ("chart = %s", [chart]), "chart, done")


def granted(keys: Sequence[str]) -> Source:
    condition = f"kind IN ('{EDITOR}', '{VIEWER}')", ()
    return Source(PARTICIPANT, "instance_id", "holder", keys, condition, "kind, instance_id")


def assigned(keys: Sequence[str], *, only_open: bool, excluding: bool) -> Source:
    condition = f'"open" IN ({"TRUE" if only_open else "FALSE, TRUE"})', ()
    source = Source(ASSIGNMENT, "instance_id", "assignee", keys, condition, '"open", instance_id')
    kinds = f"'{EXCLUDED}', '{ANSWERED}'" if only_open else f"'{EXCLUDED}'"
    holder, params = sql.among_texts("holder", keys)
    barred = f"instance_id = source.instance_id AND state = source.state AND kind IN ({kinds}) AND {holder}"
    unless = f" AND (SELECT 1 FROM {PARTICIPANT} WHERE {barred} LIMIT 1) IS NULL", params
    return source._replace(unless=unless) if excluding else source


def given_by(sources: Sequence[Source], chart: str | None) -> QuerySet[Instance]:
    found = sql.rows(Instance).filter(_IsGivenBy(sources, _count(sources) >= MANY))
    if chart and not sql.is_postgres():
        # The cast keeps SQLite, which seldom has statistics, from walking the whole chart in its index.
        return found.alias(named=Cast("chart", TextField())).filter(named=chart)
    return found.filter(chart=chart) if chart else found


class _IsGivenBy(Expression):
    """A filter for the instances that some sources give.

    It lists their numbers, unless they are many and the query wants only a page. Both forms mean the same.
    """

    conditional = True

    def __init__(self, sources: Sequence[Source], are_many: bool) -> None:
        super().__init__(BooleanField())
        self.sources, self.are_many, self.number = sources, are_many, F("number")

    def get_source_expressions(self) -> list[Any]:
        return [self.number]

    def set_source_expressions(self, exprs: Sequence[Any]) -> None:
        (self.number,) = exprs

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        number = compiler.compile(self.number)[0]
        if self.are_many and compiler.query.high_mark is not None:
            tests, params = _joined([source.gives(number) for source in self.sources], " OR ")
            return f"({tests})", params
        select, params = _joined([source.numbers() for source in self.sources], " UNION ALL ")
        # PostgreSQL assumes that an array is short, and so looks its rows up rather than scanning every instance.
        return f"{number} IN ({f'SELECT unnest(ARRAY({select}))' if sql.is_postgres() else select})", params


def _count(sources: Sequence[Source]) -> int:
    """Up to MANY. It only chooses a plan, so the excluded are not looked for."""
    select, params = _joined([source._replace(unless=("", ())).numbers() for source in sources], " UNION ALL ")
    return int(sql.query(f"SELECT count(*) FROM ({select} LIMIT {MANY}) few", params)[0][0])


def _joined(statements: Sequence[Statement], joiner: str) -> Statement:
    return joiner.join(text for text, _ in statements), tuple(param for _, params in statements for param in params)
