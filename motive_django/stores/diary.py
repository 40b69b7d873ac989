"""Reading and pruning the diary."""

from datetime import datetime

from motive_django.stores import sql
from motive_django.stores.ports import DiaryRow
from motive_django.stores.sql import DIARY

EVERYTHING = 2**62


def digest_of(instance: int, request_id: str) -> str | None:
    select = f"SELECT digest FROM {DIARY} WHERE instance_id = %s AND request_id = %s AND digest IS NOT NULL"
    found = sql.query(select, [instance, request_id])
    return found[0][0] if found else None


def page(instance: int, after: int, limit: int | None) -> list[DiaryRow]:
    select = (
        f"SELECT {sql.names(DiaryRow._fields)} FROM {DIARY} "
        'WHERE instance_id = %s AND "position" > %s ORDER BY "position" LIMIT %s'
    )
    return list(map(DiaryRow._make, sql.query(select, [instance, after, EVERYTHING if limit is None else limit])))


def prune(instance: int, through: int, ids_before: datetime, limit: int) -> int:
    """Delete rows up to a position, but none whose request id is still remembered."""
    chosen = (
        f'SELECT "position" FROM {DIARY} WHERE instance_id = %s AND "position" <= %s '
        'AND (request_id IS NULL OR "at" <= %s) ORDER BY "position" LIMIT %s'
    )
    delete = f'DELETE FROM {DIARY} WHERE instance_id = %s AND "position" IN ({chosen})'
    return sql.execute(delete, [instance, instance, through, ids_before, limit])


def outline(instance: int) -> list[tuple[str, str, str]]:
    """Each actor, state left and state entered that the diary has, once."""
    return sql.query(f"SELECT DISTINCT actor, from_state, to_state FROM {DIARY} WHERE instance_id = %s", [instance])
