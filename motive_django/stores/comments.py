"""The table of comments. A row is never changed."""

import json
from collections.abc import Collection
from datetime import datetime
from secrets import token_hex
from typing import Any

from django.db.models import Q, QuerySet

from motive_django.models import CommentEntry
from motive_django.stores import sql
from motive_django.stores.ports import snapshot_store


def add(
    instance: int, at: datetime, author: str, content: dict[str, Any], audience: str | None, request_id: str | None
) -> CommentEntry:
    sealed = snapshot_store().seal(json.dumps(content))
    columns = {"at": at, "author": author, "content": sealed, "audience": audience, "request_id": request_id}
    return sql.rows(CommentEntry).create(instance_id=instance, key=token_hex(12), **columns)


def content_of(row: CommentEntry) -> dict[str, Any]:
    """ValueError means that it is unreadable."""
    return dict(json.loads(snapshot_store().unseal(row.content)))


def of_instance(instance: int, audiences: Collection[str] | None) -> QuerySet[CommentEntry]:
    """Oldest first: the public ones, and the private ones of these audiences. None stands for every audience."""
    rows = sql.rows(CommentEntry).filter(instance=instance).order_by("number")
    return rows if audiences is None else rows.filter(Q(audience=None) | Q(audience__in=audiences))


def written_by(person: str) -> QuerySet[CommentEntry]:
    return sql.rows(CommentEntry).filter(author=person)
