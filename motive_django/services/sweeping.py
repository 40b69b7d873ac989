"""Deleting the files that no instance holds."""

from datetime import datetime, timedelta

from motive_django.models import StoredFile
from motive_django.services.failures import log
from motive_django.stores import files

BATCH = 20  # each may be a call to a remote storage
RETRY = timedelta(minutes=10)


def sweep(now: datetime) -> bool:
    """One of the scanner's chores. Says whether there may be more."""
    rows = files.due(now, BATCH)
    for row in rows:
        # Moving the date shuts out an upload that ends late, and brings the row back if this process dies.
        if files.change(row, due_at=now + RETRY):
            remove(row)
    return len(rows) == BATCH


def remove(row: StoredFile) -> None:
    try:
        if (storage := files.locate(row)) is None:
            log.warning(
                "The stored file %s is not under %s, so it will be looked for again. "
                "Set MEDIA_ROOT to the absolute path of the folder that holds motive/.",
                row.path, files.working_folder(),
            )  # fmt: skip
            return
        storage.delete(row.path)
    except Exception:
        log.exception("The stored file %s could not be deleted. It will be tried again.", row.path)
    else:
        files.forget(row)
