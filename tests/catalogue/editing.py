"""Wizards of one page, called "page", that edit products."""

from django import forms

import motive_django as motive
from motive_django import on
from motive_django.forms import Page, Wizard
from tests.catalogue.models import Product, Shop
from tests.support.pages import Submit, wizard

SHAPES = ["form", "inline", "formset"]


class Accept(motive.Command): ...


def page_of(shape, product, fields, form=forms.ModelForm):
    """It edits the product alone, or as the first row of a formset."""
    if shape == "form":
        kind = forms.modelform_factory(Product, form, fields)
        return Page(kind, "page", instance=lambda step: Product.objects.get(pk=product.pk))
    if shape == "inline":
        kind = forms.inlineformset_factory(Shop, Product, form, fields=list(fields), extra=1)
        return Page(kind, "page", instance=lambda step: Shop.objects.get(pk=product.shop_id))
    kind = forms.modelformset_factory(Product, form, fields=fields, extra=0, can_delete=True)
    return Page(kind, "page", instance=lambda step: Product.objects.all())


def saving(page, effect=None):
    submit = on(Submit, "Done").effect(effect) if effect else on(Submit, "Done")
    files = {name: motive.files(max_count=1) for name in page.file_names}
    return wizard({"Page": page}, submit.in_transaction(page.save), files)


def reviewed(page, accept):
    """The page is no longer editable by the time that it is saved."""

    class Input(motive.Context):
        page: dict = {}

    class Reviewed(motive.Chart[Input]):
        name = "reviewed"

        class Drafting(Wizard):
            pages = {"Page": page}
            submit = [on(Submit, "Review")]

        class Review(motive.State):
            transitions = [accept]

        class Done(motive.Final): ...

    return Reviewed


def prefix(tab, shape, index=0):
    return "page" if shape == "form" else f"page-{tab.rows('page')[index]}"


def stored(product, *names):
    """What these columns hold."""
    return Product.objects.using("default").rewrite(False).values_list(*names).get(pk=product.pk)
