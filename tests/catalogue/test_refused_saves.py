"""What the database would refuse is a message on the page, and comes before any charge."""

import pytest
from django import forms

import motive_django as motive
from motive_django import on, services
from motive_django.forms import Page
from tests.app.models import Crate, Parcel
from tests.catalogue.editing import SHAPES, Accept, page_of, prefix, reviewed, saving, stored
from tests.catalogue.models import Offer, Product, Sale

PROTECTED = "cannot be deleted, because other records depend on it."
with_and_without_effect = pytest.mark.parametrize("has_effect", [False, True])


@pytest.fixture
def product(shop):
    return Product.objects.create(shop=shop, name="Stool")


class Gateway:
    def __init__(self):
        self.charges = 0

    def charge(self, call):
        self.charges += 1
        return "receipt"


@pytest.fixture
def gateway(transactional_db):
    return Gateway()


@pytest.mark.parametrize("shape", SHAPES[1:])
@pytest.mark.parametrize("model", [Sale, Offer])
def test_deleting_a_protected_row_does_not_pass_its_page(begin_with, product, shape, model):
    model.objects.create(product=product)
    tab = begin_with(saving(page_of(shape, product, ["name"])))
    refusal = tab.press("Next", prefix(tab, shape), DELETE="on")
    assert refusal.heading.startswith("Page") and PROTECTED in refusal.text
    assert refusal.press("Next", prefix(tab, shape), DELETE=[]).press("Submit").heading == "Done"


@with_and_without_effect
@pytest.mark.parametrize("model", [Sale, Offer])
def test_a_row_that_is_protected_after_its_page_is_refused_at_submit(gateway, begin_with, product, model, has_effect):
    tab = begin_with(saving(page_of("inline", product, ["name"]), gateway.charge if has_effect else None))
    summary = tab.press("Next", prefix(tab, "inline"), DELETE="on")
    model.objects.create(product=product)
    refusal = summary.press("Submit")
    assert refusal.status < 500 and PROTECTED in refusal.text
    assert (gateway.charges, Product.objects.count()) == (0, 1)


@with_and_without_effect
def test_a_row_that_is_protected_during_review_is_refused_at_accept(gateway, begin_with, product, has_effect):
    page = page_of("inline", product, ["name"])
    accept = on(Accept, "Done").effect(gateway.charge) if has_effect else on(Accept, "Done")
    tab = begin_with(reviewed(page, accept.in_transaction(lambda step: page.save(step))))
    review = tab.press("Next", prefix(tab, "inline"), DELETE="on").press("Submit")
    sale = Sale.objects.create(product=product)
    refusal = review.press("Accept")
    assert refusal.status < 500 and PROTECTED in refusal.text
    assert gateway.charges == 0
    sale.delete()
    assert (refusal.press("Accept").heading, gateway.charges, Product.objects.count()) == ("Done", has_effect, 0)


def test_the_subject_of_an_unfinished_instance_is_protected_too(begin_with):
    class Shipping(motive.Chart):
        name = "shipping_of_a_parcel"
        subject = motive.Subject(Parcel._meta.label)
        shared = True

        class Open(motive.State): ...

    crate = Crate.objects.create()
    services.start(Shipping, Parcel.objects.create(crate=crate, note="Fragile").pk, actor=motive.SYSTEM)
    formset = forms.inlineformset_factory(Crate, Parcel, fields=["note"], extra=0)
    tab = begin_with(saving(Page(formset, "page", instance=lambda step: crate)))
    refusal = tab.press("Next", prefix(tab, "inline"), DELETE="on")
    assert refusal.heading.startswith("Page") and PROTECTED in refusal.text


def test_a_formset_that_only_marks_its_rows_may_delete_a_protected_one(begin_with, product):
    class Withdrawing(forms.BaseModelFormSet):
        def delete_existing(self, obj, commit=True):
            Product.objects.filter(pk=obj.pk).update(is_sold=False)

    Sale.objects.create(product=product)
    formset = forms.modelformset_factory(Product, formset=Withdrawing, fields=["name"], extra=0, can_delete=True)
    tab = begin_with(saving(Page(formset, "page")))
    tab.press("Next", prefix(tab, "formset"), DELETE="on").press("Submit")
    assert stored(product, "is_sold") == (False,)


@with_and_without_effect
@pytest.mark.parametrize("is_reviewed", [False, True])
@pytest.mark.parametrize("name", ["code", "shelf"])  # the shelf is unique for the shop, which the form lacks
def test_a_duplicate_that_appears_before_the_save_is_refused(
    gateway, begin_with, product, name, is_reviewed, has_effect
):
    page, effect = page_of("form", product, [name]), gateway.charge if has_effect else None
    accept = on(Accept, "Done").effect(effect) if effect else on(Accept, "Done")
    chart = reviewed(page, accept.in_transaction(page.save)) if is_reviewed else saving(page, effect)
    tab = begin_with(chart).press("Next", "page", **{name: "7"})
    tab = tab.press("Submit") if is_reviewed else tab
    Product.objects.create(shop=product.shop, **{name: 7})
    refusal = tab.press("Accept" if is_reviewed else "Submit")
    assert refusal.status < 500 and "already exists" in refusal.text
    assert (gateway.charges, stored(product, name)) == (0, (None,))


def test_a_new_row_that_has_become_a_duplicate_is_not_charged_for(gateway, begin_with, shop):
    page = Page(forms.modelform_factory(Product, fields=["shop", "code"]), "page")
    tab = begin_with(reviewed(page, on(Accept, "Done").effect(gateway.charge).in_transaction(page.save)))
    review = tab.press("Next", "page", shop=shop.pk, code="a").press("Submit")
    Product.objects.create(shop=shop, code="a")
    assert ("already exists" in review.press("Accept").text, gateway.charges) == (True, 0)


def test_a_page_that_was_saved_does_not_clash_with_its_own_row_at_a_later_charge(gateway, begin_with, shop):
    page = Page(forms.modelform_factory(Product, fields=["shop", "code"]), "page")
    chart = reviewed(page, on(Accept, "Done").effect(gateway.charge).in_transaction(lambda step: None))
    chart.Review.entry = [motive.in_transaction(page.save)]
    review = begin_with(chart).press("Next", "page", shop=shop.pk, code="a").press("Submit")
    assert (review.press("Accept").heading, gateway.charges, Product.objects.count()) == ("Done", 1, 1)


def test_a_duplicate_that_only_the_database_finds_is_refused_and_nothing_is_written(begin_with, product):
    Product.objects.create(shop=product.shop, name="Not on the page", shelf=7, is_sold=False)
    formset = forms.modelformset_factory(Product, fields=["name", "shelf"], extra=0)
    second = Product.objects.create(shop=product.shop, name="Bench")
    tab = begin_with(saving(Page(formset, "page", instance=lambda step: Product.objects.filter(is_sold=True))))
    typed = {f"{prefix(tab, 'formset')}-shelf": "1", f"{prefix(tab, 'formset', 1)}-shelf": "7"}
    refusal = tab.press("Next", extra=typed).press("Submit")
    assert refusal.status < 500 and "Another record already has these values." in refusal.text
    assert (stored(product, "shelf"), stored(second, "shelf")) == ((None,), (None,))


@pytest.mark.parametrize("is_reviewed", [False, True])
def test_a_page_whose_row_has_been_deleted_is_refused(begin_with, product, is_reviewed):
    page = Page(forms.modelform_factory(Product, fields=["name"]), "page", instance=lambda step: product)
    chart = reviewed(page, on(Accept, "Done").in_transaction(page.save)) if is_reviewed else saving(page)
    tab = begin_with(chart).press("Next", "page", name="Bench")
    tab = tab.press("Submit") if is_reviewed else tab
    Product.objects.all().delete()
    refusal = tab.press("Accept" if is_reviewed else "Submit")
    assert (refusal.status, Product.objects.count()) == (409, 0)
