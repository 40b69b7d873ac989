"""What follows when a user or a group is deleted. Instances and diaries stay: they are the record."""

from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.db import router
from django.db.models import AutoField, Model, ProtectedError, UUIDField
from django.db.models.signals import pre_delete

from motive_django.chart.actors import GROUP, USER
from motive_django.services import failures, visits
from motive_django.stores import queries


def watch() -> None:
    if apps.is_installed("django.contrib.auth"):
        watched = (get_user_model()._meta.concrete_model, apps.get_model("auth.Group"))
        for model in apps.get_models():
            if model._meta.concrete_model in watched:
                pre_delete.connect(before_delete, model)


def before_delete(instance: Model, using: str, **kwargs: Any) -> None:
    if using != router.db_for_write(type(instance)):
        return  # a row of another database, which only shares its key with ours
    key = f"{GROUP if isinstance(instance, apps.get_model('auth.Group')) else USER}{instance.pk}"
    if not isinstance(instance._meta.pk, AutoField | UUIDField) and (owned := set[Model](queries.owned(key))):
        raise ProtectedError("Erase this user's instances first, or the next user with this key would own them.", owned)
    with visits.atomic():
        for chart, ref, state in queries.unassign(key):
            failures.record(chart, ref, "unassigned", f"{state} waited for {key}, which was deleted.", open=True)
