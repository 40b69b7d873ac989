"""What follows when a user or a group is deleted. Instances and diaries stay: they are the record."""

from collections.abc import Sequence
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.db import router
from django.db.models import AutoField, Model, ProtectedError, UUIDField

from motive_django.chart.actors import GROUP, USER
from motive_django.services import failures, hooks, visits
from motive_django.stores import queries


def watch() -> None:
    if apps.is_installed("django.contrib.auth"):
        users = get_user_model()
        if not isinstance(users._meta.pk, AutoField | UUIDField):
            hooks.protect(users, protect_owners)
        for model in (users, apps.get_model("auth.Group")):
            hooks.on_delete(model, _before_delete)


def protect_owners(users: Sequence[Model], using: str) -> None:
    if _is_ours(users[0], using) and (owned := set[Model](queries.owned(*[f"{USER}{user.pk}" for user in users]))):
        raise ProtectedError("Erase this user's instances first, or the next user with this key would own them.", owned)


def _before_delete(instance: Model, using: str, **kwargs: Any) -> None:
    if _is_ours(instance, using):
        key = f"{GROUP if isinstance(instance, apps.get_model('auth.Group')) else USER}{instance.pk}"
        with visits.atomic():
            unassign(key, f"{key}, which was deleted")


def _is_ours(row: Model, using: str) -> bool:
    """A row of another database only shares its key with ours."""
    return using == router.db_for_write(type(row))


def unassign(key: str, who: str) -> None:
    """Delete an assignee's assignments. An operator hears of the open ones, which may now wait for nobody."""
    for chart, ref, state in queries.unassign(key):
        failures.record(chart, ref, "unassigned", f"{state} waited for {who}.", open=True)
