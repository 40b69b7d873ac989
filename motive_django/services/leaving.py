"""What follows when a user or a group is deleted. Instances and diaries stay: they are the record."""

from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.db.models import AutoField, Model, ProtectedError, UUIDField
from django.db.models.signals import pre_delete

from motive_django.chart.actors import GROUP, USER
from motive_django.services import failures, visits
from motive_django.stores import queries


def watch() -> None:
    if not apps.is_installed("django.contrib.auth"):
        return
    receivers = {get_user_model()._meta.concrete_model: _user_leaves, apps.get_model("auth.Group"): _group_leaves}
    for model in apps.get_models():
        if receiver := receivers.get(model._meta.concrete_model):
            pre_delete.connect(receiver, model)


def _user_leaves(instance: Model, **kwargs: Any) -> None:
    key = f"{USER}{instance.pk}"
    if not isinstance(instance._meta.pk, AutoField | UUIDField) and (owned := set[Model](queries.owned(key))):
        raise ProtectedError("Erase this user's instances first, or the next user with this key would own them.", owned)
    _unassign(key)


def _group_leaves(instance: Model, **kwargs: Any) -> None:
    _unassign(f"{GROUP}{instance.pk}")


def _unassign(key: str) -> None:
    with visits.atomic():
        for chart, ref, state in queries.unassign(key):
            failures.record(chart, ref, "unassigned", f"{state} waited for {key}, which was deleted.", open=True)
