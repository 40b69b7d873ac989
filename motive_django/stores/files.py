"""Stored files: their rows, and the storage that holds their bytes."""

from collections.abc import Collection
from datetime import datetime

from django.core.files.storage import Storage, storages

from motive_django.conf import config
from motive_django.models import StoredFile
from motive_django.stores import sql


def storage() -> Storage:
    return storages[config().ATTACHMENT_STORAGE]


def announce(key: str, path: str, due_at: datetime) -> StoredFile:
    return sql.rows(StoredFile).create(key=key, path=path, due_at=due_at)


def change(row: StoredFile, **values: object) -> bool:
    """Change a row that no instance holds, unless someone else has since it was read."""
    return bool(sql.rows(StoredFile).filter(key=row.key, instance=None, due_at=row.due_at).update(**values))


def held(instance: int) -> dict[str, str]:
    """The path of each key."""
    return dict(sql.rows(StoredFile).filter(instance=instance).values_list("key", "path"))


def let_go(instance: int, now: datetime, keys: Collection[str] | None = None) -> None:
    rows = sql.rows(StoredFile).filter(instance=instance)
    (rows if keys is None else rows.filter(key__in=keys)).update(instance=None, due_at=now)


def due(now: datetime, limit: int) -> list[StoredFile]:
    return list(sql.rows(StoredFile).filter(instance=None, due_at__lte=now)[:limit])


def forget(row: StoredFile) -> None:
    sql.rows(StoredFile).filter(key=row.key).delete()
