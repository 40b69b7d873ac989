"""Deleting a row that an instance still needs is refused, with the true reason, and no other delete is touched."""

import pytest
from django.contrib import admin
from django.contrib.auth.models import Permission
from django.db.models import ProtectedError
from django.db.models.deletion import Collector
from django.db.models.signals import pre_delete
from django.forms import model_to_dict, modelform_factory
from django.urls import path

import motive_django as motive
from motive_django import SYSTEM, services
from motive_django.admin import register
from motive_django.models import Instance
from motive_django.services.host import model_hooks, users
from motive_django.testing import seed
from tests.app.charts.http import Booking
from tests.app.charts.parcels import ParcelJourney
from tests.app.models import Crate, Express, Parcel, ParcelProxy, TextParcel

pytestmark = [pytest.mark.django_db, pytest.mark.urls(__name__)]

site = admin.AdminSite()
site.register([Crate, Express, Parcel, ParcelProxy, TextParcel])
register(site)
urlpatterns = [path("admin/", site.urls)]


@pytest.fixture
def busy():
    row = Express.objects.create(crate=Crate.objects.create())
    services.start(ParcelJourney, row.pk, actor=SYSTEM)
    return row


def assert_the_admin_names_the_instance(client, model, key):
    url = f"/admin/app/{model._meta.model_name}/"
    selected = {"action": "delete_selected", "_selected_action": [key]}
    for page in (
        client.get(f"{url}{key}/delete/"),
        client.post(f"{url}{key}/delete/", {"post": "yes"}),
        client.post(url, selected),
        client.post(url, selected | {"post": "yes"}),
    ):
        assert "protected related objects" in page.text and f">{Instance.objects.get()}<" in page.text
        assert "have permission" not in page.text
    assert model.objects.filter(pk=key).exists()


@pytest.mark.parametrize("model", [Parcel, ParcelProxy, Express, Crate])
def test_a_superuser_is_shown_the_instance_that_protects_a_subject(admin_client, busy, model):
    assert_the_admin_names_the_instance(admin_client, model, model.objects.get().pk)


def test_so_is_staff_who_may_only_delete_the_subject(client, alice, busy):
    alice.is_staff = True
    alice.save()
    alice.user_permissions.set(Permission.objects.filter(content_type__app_label="app"))
    client.force_login(alice)
    assert_the_admin_names_the_instance(client, Parcel, busy.pk)


def test_a_superuser_is_shown_the_instances_that_protect_their_owner(admin_client, monkeypatch):
    monkeypatch.setattr(model_hooks, "_checks", {})
    monkeypatch.setattr(users, "get_user_model", lambda: TextParcel)  # only a user with a text key is protected
    TextParcel.objects.create(code="clerk")
    seed(Booking, actor=motive.Actor.from_key("user:clerk"))
    users.watch_deletes()
    try:
        assert_the_admin_names_the_instance(admin_client, TextParcel, "clerk")
    finally:
        pre_delete.disconnect(users._before_delete, TextParcel)


def test_the_admin_still_deletes_no_instance(admin_client, busy):
    url, key = "/admin/motive_django/instance/", Instance.objects.get().pk
    assert admin_client.post(f"{url}{key}/delete/", {"post": "yes"}).status_code == 403
    admin_client.post(url, {"action": "delete_selected", "_selected_action": [key], "post": "yes"})
    assert Instance.objects.exists()


def test_a_child_row_can_be_deleted_if_its_busy_parent_is_kept(busy):
    with pytest.raises(ProtectedError):
        busy.delete()
    busy.delete(keep_parents=True)
    assert (Express.objects.count(), Parcel.objects.count()) == (0, 1)


def test_the_protection_leaves_djangos_collector_and_the_models_fields_as_they_are(busy):
    assert not [name for name, member in vars(Collector).items() if hasattr(member, "__wrapped__")]
    row = Parcel.objects.get()
    assert [field.name for field in row._meta.fields] == list(model_to_dict(row)) == ["id", "status", "note", "crate"]
    assert list(modelform_factory(Parcel, fields="__all__").base_fields) == ["status", "note", "crate"]
    assert all(hasattr(row, field.name) for field in row._meta.get_fields() if not field.auto_created)
