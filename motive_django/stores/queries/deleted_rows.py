"""The rows that go with deleted instances, besides those that the replaceable stores keep."""

from collections.abc import Sequence

from motive_django.models import StoredFile
from motive_django.stores import failures, sql
from motive_django.stores.ports import Head
from motive_django.stores.sql import CHILD, COMMENT, PARTICIPANT, SUBMISSION


def delete(heads: Sequence[Head]) -> None:
    own, numbers = sql.among("instance_id", [head.number for head in heads])
    named, refs = sql.among("ref", [head.ref for head in heads])
    tables = [PARTICIPANT, CHILD, COMMENT]
    if any(head.submitted for head in heads):
        tables.append(SUBMISSION)
    with sql.together():
        # A worker deletes the files, once this has committed.
        release = f"UPDATE {StoredFile._meta.db_table} SET instance_id = NULL, due_at = %s WHERE {own}"
        sql.later(release, [heads[0].now, *numbers], prepare=False)
        for table in tables:
            sql.later(f"DELETE FROM {table} WHERE {own}", numbers, prepare=False)
        # A parent keeps its row for a child while the state that started it is active.
        sql.later(f"DELETE FROM {CHILD} WHERE {named} AND state IS NULL", refs, prepare=False)
        failures.scrub(*(head.ref for head in heads))
