"""A router sends reads to a replica, which stays as it was when the test last copied to it."""

import pytest
from django import forms
from django.apps import apps
from django.contrib.auth.models import User

from motive_django.forms import Page
from tests.catalogue.editing import SHAPES, page_of, prefix, saving, stored
from tests.catalogue.models import Colour, Product, Shop

pytestmark = pytest.mark.django_db(databases=["default", "replica"])
REPLICATED = ("auth", "catalogue", "taggit")


class Router:
    def db_for_read(self, model, **hints):
        return "replica" if model._meta.app_label in REPLICATED else "default"

    def db_for_write(self, model, **hints):
        return "default"

    def allow_relation(self, one, other, **hints):
        return True


@pytest.fixture
def start_lagging(settings, browser):
    def start():
        for model in apps.get_models(include_auto_created=True):
            if model._meta.app_label in REPLICATED:
                model._base_manager.using("replica").bulk_create(model._base_manager.all(), ignore_conflicts=True)
        settings.DATABASE_ROUTERS = [Router()]

    return start


@pytest.fixture
def product(shop):
    return Product.objects.create(shop=shop, name="Stool", notes="Old", code="old")


def on_primary(related):
    return sorted(related.using("default").values_list("name", flat=True))


def test_a_save_does_not_bring_back_an_old_password_or_old_rights(begin_with, start_lagging):
    user = User.objects.create(username="ada", password="old", is_staff=True)
    start_lagging()
    form = forms.modelform_factory(User, fields=["first_name"])
    tab = begin_with(saving(Page(form, "page", instance=lambda step: User.objects.get(pk=user.pk))))
    User.objects.filter(pk=user.pk).update(password="new", is_staff=False)
    tab.press("Next", "page", first_name="Ada").press("Submit")
    now = User.objects.using("default").get(pk=user.pk)
    assert (now.first_name, now.password, now.is_staff) == ("Ada", "new", False)


@pytest.mark.parametrize("shape", SHAPES)
def test_columns_on_the_form_and_off_it_keep_what_the_primary_has(begin_with, start_lagging, product, shape):
    start_lagging()
    tab = begin_with(saving(page_of(shape, product, ["shelf", "notes"])))
    Product.objects.update(notes="New", code="new")
    tab.press("Next", prefix(tab, shape), shelf="3").press("Submit")
    assert stored(product, "shelf", "notes", "code") == (3, "New", "new")


@pytest.mark.parametrize("shape", SHAPES)
def test_a_change_that_only_the_primary_has_is_a_conflict(begin_with, start_lagging, product, shape):
    start_lagging()
    tab = begin_with(saving(page_of(shape, product, ["notes"])))
    summary = tab.press("Next", prefix(tab, shape), notes="Mine")
    Product.objects.update(notes="Theirs")
    assert (summary.press("Submit").status, stored(product, "notes")) == (409, ("Theirs",))


@pytest.mark.parametrize("shape", SHAPES)
def test_untouched_relations_keep_rows_that_the_replica_lacks(begin_with, start_lagging, product, shape):
    start_lagging()
    product.colours.add(Colour.objects.create(name="Teal"))
    product.tags.add("new")
    tab = begin_with(saving(page_of(shape, product, ["shelf", "colours", "tags"])))
    done = tab.press("Next", prefix(tab, shape), shelf="3").press("Submit")
    assert (done.heading, done.answers) == ("Done", ["3", "Teal", "new"])
    assert (on_primary(product.colours), on_primary(product.tags.all())) == (["Teal"], ["new"])


@pytest.mark.parametrize("shape", SHAPES)
def test_relations_can_be_changed_back_to_what_the_replica_has(begin_with, start_lagging, product, shape):
    red, blue = (Colour.objects.create(name=name) for name in ("Red", "Blue"))
    product.colours.add(red)
    product.tags.add("old")
    start_lagging()
    product.colours.set([blue])
    product.tags.set(["new"])
    tab = begin_with(saving(page_of(shape, product, ["colours", "tags"])))
    tab.press("Next", prefix(tab, shape), colours=[red.pk], tags="old").press("Submit")
    assert (on_primary(product.colours), on_primary(product.tags.all())) == (["Red"], ["old"])


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_a_formset_has_the_rows_of_the_primary(begin_with, start_lagging, product, shape):
    start_lagging()
    Product.objects.create(shop=product.shop, name="Bench")
    Product.objects.filter(name="Stool").delete()
    assert begin_with(saving(page_of(shape, product, ["name"]))).press("Next").answers == ["Bench"]


def test_a_duplicate_that_the_replica_lacks_is_refused(begin_with, start_lagging, product):
    start_lagging()
    Product.objects.create(shop=product.shop, name="Bench", code="taken")
    refusal = begin_with(saving(page_of("form", product, ["code"]))).press("Next", "page", code="taken").press("Submit")
    assert "Another record already has these values." in refusal.text
    assert stored(product, "code") == ("old",)


def test_without_a_router_a_queryset_keeps_the_database_that_it_names(begin_with):
    other = Shop.objects.using("replica").create(name="Elsewhere")
    formset = forms.modelformset_factory(Shop, fields=["name"], extra=0)
    tab = begin_with(saving(Page(formset, "page", instance=lambda step: Shop.objects.using("replica"))))
    tab.press("Next", prefix(tab, "formset"), name="Renamed").press("Submit")
    other.refresh_from_db()
    assert (other.name, Shop.objects.count()) == ("Renamed", 0)
