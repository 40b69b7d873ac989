"""Subqueries for the ORM that PostgreSQL cannot turn into joins.

While its statistics say that a table is empty, as they often do of a queue, it joins by reading all of one table
again for each row of the other.
"""

from typing import Any

from django.db.models import Case, F, Q, QuerySet, Subquery, When
from django.db.models.lookups import In, IsNull


class _InArray(In):
    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        column, first = self.process_lhs(compiler, connection)
        select, second = self.process_rhs(compiler, connection)
        return f"{column} = ANY(ARRAY{select})", (*first, *second)


def one_of(column: str, values: QuerySet[Any, Any]) -> Q:
    """Like `column__in`, but the values are found once, and then each is looked up."""
    return Q(_InArray(F(column), Subquery(values)))


def mostly(condition: Q) -> Q:
    """The condition is tested for each row that the rest of the query finds, and is expected to keep nearly all."""
    return Q(IsNull(Case(When(condition, then=1)), False))
