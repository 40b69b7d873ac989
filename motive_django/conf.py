"""The MOTIVE setting."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from datetime import timedelta
from functools import cache
from typing import Any

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from motive_django.chart.definition import FOREVER


@dataclass(frozen=True)
class Settings:
    PRINCIPAL: str | Callable[..., Any] | None = None  # None: the request's user
    ROLES: str | Callable[..., Any] | None = None  # gives the roles that an actor holds
    MEMBERS: str | Callable[..., Any] | None = None  # gives the people who hold a role
    SNAPSHOT_STORE: str | type = "motive_django.stores.DjangoSnapshotStore"
    CLAIM_STORE: str | type = "motive_django.stores.DjangoClaimStore"
    ATTACHMENT_STORAGE: str = "default"  # a key of STORAGES
    BEFORE_READY: Sequence[str | Callable[[], object]] = ()
    QUEUE: str | None = None  # None: wherever Celery routes the task
    CONCURRENCY: int | None = None  # None: 8 in motive_worker, and 1 on SQLite and in a Celery task
    LEASE: timedelta = timedelta(seconds=30)
    REDELIVERY_LEASE: timedelta = timedelta(days=7)
    FAILURE_RETENTION: timedelta = timedelta(days=30)
    MAX_BYTES: int = 1024 * 1024
    MAX_DRAFTS: int = 1000


KEYS = [field.name for field in fields(Settings)]


@cache
def get_settings() -> Settings:
    # Unknown keys are left for the system check, which can suggest the right one.
    chosen = {key: value for key, value in getattr(settings, "MOTIVE", {}).items() if key in KEYS}
    chosen.update({key: min(span, FOREVER) for key, span in chosen.items() if type(span) is timedelta})
    return Settings(**chosen)


def resolve(value: Any) -> Any:
    """A setting that names something by its dotted path, or gives the thing itself."""
    return import_string(value) if isinstance(value, str) else value


@receiver(setting_changed)
def _forget(setting: str, **kwargs: object) -> None:
    if setting == "MOTIVE":
        get_settings.cache_clear()
