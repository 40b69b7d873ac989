"""A row gets what the summary showed, whatever changes during a review or a payment."""

import pytest
from django import forms

from motive_django import on
from motive_django.forms import Page
from tests.catalogue.editing import SHAPES, Accept, page_of, prefix, reviewed, saving, stored
from tests.catalogue.models import Colour, Product


class TrimmedForm(forms.ModelForm):
    """The notes are worked out from a row, as a price would be."""

    trim = forms.ModelChoiceField(Colour.objects.exclude(name="Sold out"))

    def clean(self):
        if trim := self.cleaned_data.get("trim"):
            self.cleaned_data["notes"] = trim.name


@pytest.fixture
def product(shop):
    return Product.objects.create(shop=shop, name="Stool")


@pytest.fixture
def red(db):
    return Colour.objects.create(name="Red")


def in_review(begin_with, page, shape="form", **typed):
    tab = begin_with(reviewed(page, on(Accept, "Done").in_transaction(page.save)))
    return tab.press("Next", prefix(tab, shape), **typed).press("Submit")


@pytest.mark.parametrize("shape", SHAPES)
def test_what_clean_worked_out_is_saved_as_it_was_reviewed(begin_with, product, red, shape):
    review = in_review(begin_with, page_of(shape, product, ["trim", "notes"], TrimmedForm), shape, trim=red.pk)
    Colour.objects.update(name="Blue")
    assert review.press("Accept").heading == "Done"
    assert stored(product, "trim", "notes") == (red.pk, "Red")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", ["Blue", "Sold out"])
def test_what_was_paid_for_is_saved_though_it_changes_during_the_payment(
    transactional_db, begin_with, product, red, shape, name
):
    page = page_of(shape, product, ["trim", "notes"], TrimmedForm)
    tab = begin_with(saving(page, lambda call: Colour.objects.update(name=name)))
    assert tab.press("Next", prefix(tab, shape), trim=red.pk).press("Submit").heading == "Done"
    assert stored(product, "trim", "notes") == (red.pk, "Red")


def test_a_choice_that_is_withdrawn_before_any_payment_is_refused(begin_with, product, red):
    review = in_review(begin_with, page_of("form", product, ["trim", "notes"], TrimmedForm), trim=red.pk)
    Colour.objects.update(name="Sold out")
    assert (review.press("Accept").status, stored(product, "trim")) == (422, (None,))


def latest(shop, *fields, **options):
    kind = forms.modelform_factory(Product, fields=fields)
    return Page(kind, "page", instance=lambda step: Product.objects.last() or Product(shop=shop), **options)


def test_another_row_than_was_reviewed_is_not_written(begin_with, shop, product):
    review = in_review(begin_with, latest(shop, "notes"), notes="For the stool")
    other = Product.objects.create(shop=shop, name="Bench")
    assert (review.press("Accept").status, stored(other, "notes")) == (409, ("",))


def test_a_row_that_was_deleted_during_the_review_is_not_made_again(begin_with, shop, product):
    review = in_review(begin_with, latest(shop, "name", "is_sold"), name="Bench")
    Product.objects.all().delete()
    assert (review.press("Accept").status, Product.objects.count()) == (409, 0)


@pytest.mark.parametrize(("theirs", "status", "kept"), [("Theirs", 409, "Theirs"), ("", 200, "Mine")])
def test_a_row_that_was_made_meanwhile_keeps_its_values(begin_with, shop, theirs, status, kept):
    review = in_review(begin_with, latest(shop, "notes"), notes="Mine")
    made = Product.objects.create(shop=shop, name="Bench", notes=theirs)
    assert (review.press("Accept").status, stored(made, "notes")) == (status, (kept,))


def test_a_change_that_would_no_longer_be_made_is_refused(begin_with, shop, product):
    page = latest(shop, "kind", "notes", ask_if={"notes": {"kind": ["chair"]}})
    review = in_review(begin_with, page, notes="Mine")
    Product.objects.update(kind="other")
    assert "can no longer be saved as it was shown" in review.press("Accept").text
