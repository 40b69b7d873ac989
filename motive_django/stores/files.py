"""Stored files: their rows, and the storage that holds their bytes."""

import os
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from secrets import token_hex
from typing import Any

from django.core.files.storage import FileSystemStorage, Storage, storages

from motive_django.conf import get_settings
from motive_django.models import StoredFile
from motive_django.stores import sql

UPLOAD_TIME = timedelta(hours=1)  # a file that is still not attached after this long is deleted


def storage() -> Storage:
    return storages[get_settings().ATTACHMENT_STORAGE]


def working_folder() -> str | None:
    """The storage's full location, if that depends on the working directory, as it does by default."""
    found = storage()
    relative = isinstance(found, FileSystemStorage) and not os.path.isabs(found.base_location)
    return str(found.location) if relative else None  # type: ignore[attr-defined]


def locate(row: StoredFile) -> Storage | None:
    """The storage that has this file, or had it. None if the file may be in a folder that this process cannot find."""
    if row.folder is None and working_folder() is None:
        return storage()
    if found := next((place for place in _possible_storages(row) if place.exists(row.path)), None):
        return found
    gone = working_folder() is None or (row.folder and os.path.isdir(row.folder))
    return storage() if gone else None


def _possible_storages(row: StoredFile) -> Iterator[Storage]:
    yield storage()
    # A row has no folder if the location was not relative then. Its file is probably where later uploads went.
    known = sql.rows(StoredFile).exclude(folder=None).values_list("folder", flat=True).distinct()
    backend: Any = storages.backends[get_settings().ATTACHMENT_STORAGE]
    for folder in [row.folder] if row.folder else known:
        if isinstance(storage(), FileSystemStorage):
            yield storages.create_storage({**backend, "OPTIONS": {**backend.get("OPTIONS", {}), "location": folder}})
        else:
            yield FileSystemStorage(folder)


def add(key: str, now: datetime) -> StoredFile:
    """The row of a file that is about to be stored."""
    # The path says nothing of the name, the type or the key, in case the storage is served to the public.
    path = f"motive/{token_hex(16)}"
    return sql.rows(StoredFile).create(key=key, path=path, folder=working_folder(), due_at=now + UPLOAD_TIME)


def change(row: StoredFile, **values: object) -> bool:
    """Change a row that no instance holds, unless someone else has changed it since it was read."""
    return bool(sql.rows(StoredFile).filter(key=row.key, instance=None, due_at=row.due_at).update(**values))


def held(instance: int) -> dict[str, StoredFile]:
    """The rows of the files that an instance holds, by key."""
    return {row.key: row for row in sql.rows(StoredFile).filter(instance=instance)}


def open_held(instance: int, key: str) -> Any:
    row = sql.rows(StoredFile).filter(instance=instance, key=key).first()
    return None if row is None else (locate(row) or storage()).open(row.path)


def keep(instance: int, keys: Collection[str]) -> None:
    """From now on, only deleting the instance releases these."""
    where, params = sql.among('"key"', keys)
    update = f"UPDATE {StoredFile._meta.db_table} SET submitted = TRUE WHERE instance_id = %s AND {where}"
    sql.later(update, [instance, *params], prepare=False)


def release(instance: int, now: datetime, keys: Collection[str]) -> None:
    sql.rows(StoredFile).filter(instance=instance, key__in=keys, submitted=None).update(instance=None, due_at=now)


def due(now: datetime, limit: int) -> list[StoredFile]:
    return list(sql.rows(StoredFile).filter(instance=None, due_at__lte=now)[:limit])


def delete(row: StoredFile) -> None:
    sql.rows(StoredFile).filter(key=row.key).delete()
