"""The table of submissions. A row is never changed, but to erase or rename its actor."""

from collections.abc import Iterable

from django.db.models import QuerySet

from motive_django.chart.definition.submissions import StoredSubmission
from motive_django.models import SubmissionEntry
from motive_django.stores import sql
from motive_django.stores.ports import ERASED, snapshot_store
from motive_django.stores.sql import SUBMISSION

COLUMNS = StoredSubmission._fields


def add(rows: Iterable[tuple[int, StoredSubmission]]) -> None:
    """Each comes with the number of its instance."""
    seal = snapshot_store().seal
    sql.insert(
        SUBMISSION, ("instance_id", *COLUMNS), ((n, *row._replace(content=seal(row.content))) for n, row in rows)
    )


def page(instance: int, after: int = 0, limit: int | None = None) -> list[StoredSubmission]:
    """Oldest first, and unsealed. ValueError means that one is unreadable."""
    select = f"SELECT {sql.names(COLUMNS)} FROM {SUBMISSION} WHERE instance_id = %s AND number > %s ORDER BY number"
    found = map(StoredSubmission._make, sql.query(f"{select} LIMIT %s", [instance, after, limit or sql.NO_LIMIT]))
    unseal = snapshot_store().unseal
    return [row._replace(content=unseal(row.content), reconstructed=bool(row.reconstructed)) for row in found]


def made_by(person: str) -> QuerySet[SubmissionEntry]:
    return sql.rows(SubmissionEntry).filter(actor=person)


def anonymise(instance: int, person: str) -> None:
    made_by(person).filter(instance=instance).update(actor=ERASED)
