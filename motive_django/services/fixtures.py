"""Loading Django fixtures so that each row stays with its person or group."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import Model
from django.db.models.signals import pre_save

from motive_django import fields, natural_keys
from motive_django.chart.actors import GROUP, USER
from motive_django.chart.errors import MotiveError
from motive_django.stores import archive


@contextmanager
def loading(using: str) -> Iterator[None]:
    """Resolve actors' keys at the end of the load, in its transaction: `dumpdata` often writes the users last."""
    rows: list[Model] = []
    renumbered: set[str] = set()
    kinds = {settings.AUTH_USER_MODEL.lower(): USER, "auth.group": GROUP}

    def notice(instance: Model, raw: bool, **kwargs: Any) -> None:
        if raw and instance.pk is None and (kind := kinds.get(instance._meta.label_lower)):
            renumbered.add(kind)

    @cache
    def resolve(text: str) -> str:
        if text.startswith(tuple(renumbered)) and not natural_keys.NAMED.fullmatch(text):
            raise ValueError(
                f"it has {text} without a name, and gives its users or groups new numbers. "
                "Dump it again with this release of motive_django, or without --natural-primary."
            )
        return natural_keys.resolve(text, using)

    with transaction.atomic(using=using):
        token = fields.loaded_rows.set(rows)
        pre_save.connect(notice)
        try:
            yield
        finally:
            pre_save.disconnect(notice)
            fields.loaded_rows.reset(token)
        for row in rows:
            try:
                archive.rewrite(row, fields.converted_keys(type(row), vars(row), resolve), using)
            except (ValueError, IntegrityError) as error:
                raise MotiveError(f"{row._meta.label} {row.pk}: {error}") from error
