"""The failure records that hold a dropped event, until it is applied or an operator has seen to it."""

from django.db.models import QuerySet

from motive_django.models import Failure
from motive_django.stores import sql


def waiting(ref: str) -> QuerySet[Failure]:
    return sql.rows(Failure).filter(ref=ref, open=True, kind="dropped").order_by("number")


def close(ref: str, request_id: str) -> None:
    where = "ref = %s AND \"open\" AND kind = 'dropped' AND request_id = %s"
    sql.execute(f'UPDATE {Failure._meta.db_table} SET "open" = FALSE WHERE {where}', [ref, request_id])
