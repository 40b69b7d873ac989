"""Reading and writing many whole rows, for export and import."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from django.db.models import Model, QuerySet

from motive_django.stores import sql

Row = dict[str, Any]


def use_one_snapshot() -> None:
    """Make every read of this transaction, which has only just begun, see the same data. SQLite always does."""
    if sql.is_postgres():
        sql.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")


def grouped(model: type[Model], link: str, keys: Collection[Any], columns: Collection[str]) -> dict[Any, list[Row]]:
    """The rows whose `link` column is among the keys, by that column, each group in the order of its table."""
    groups = defaultdict(list)
    for key, *values in sql.rows(model).filter(**{f"{link}__in": keys}).order_by("pk").values_list(link, *columns):
        groups[key].append(dict(zip(columns, values, strict=True)))
    return groups


def insert(model: type[Model], rows: Sequence[Row]) -> None:
    """A row whose key is taken is left out."""
    if rows:
        sql.insert(model._meta.db_table, list(rows[0]), (list(row.values()) for row in rows), "ON CONFLICT DO NOTHING")


def rewrite(row: Model, changes: Mapping[str, Any], using: str) -> None:
    """Change columns of a saved row, even those of its primary key. It then replaces any row with the new key."""
    if changes:
        rows, old = type(row)._base_manager.using(using), row.pk
        vars(row).update(changes)
        if row.pk != old:
            rows.filter(pk=row.pk).delete()
        rows.filter(pk=old).update(**changes)


def pages(rows: QuerySet[Any], columns: Collection[str], size: int) -> Iterator[list[Row]]:
    # Page by primary key, since PgBouncer would lose a cursor that is held open.
    ordered = rows.order_by("pk").values("pk", *columns)
    page = list(ordered[:size])
    while page:
        yield page
        page = list(ordered.filter(pk__gt=page[-1]["pk"])[:size])
