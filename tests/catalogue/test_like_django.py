"""For any ModelForm and any input, a page cleans and saves what plain Django does."""

from datetime import UTC, date, datetime
from decimal import Decimal
from random import Random

import pytest
from django import forms
from django.db import transaction
from djmoney.money import Money

from motive_django.forms import Page
from tests.catalogue.editing import saving
from tests.catalogue.models import Colour, Product, Shop
from tests.support.pages import Html, speaking
from tests.views.random_forms import DAYS, LOCALES, MOMENTS, NUMBERS, TEXT, Case, cleaned_from_check, shown, with_types

# Some that each field may accept.
TEXTS = {
    "name": TEXT,
    "shelf": ["1", "2", "1.234"],
    "kind": [],
    "other": TEXT,
    "notes": [*TEXT, "two\nlines"],
    "is_sold": [],
    "why_not_sold": TEXT,
    "weight": NUMBERS,
    "since": DAYS,
    "checked_at": MOMENTS,
    "details": ['{"a": [1, 2]}', "[]", '"text"'],
    "price": NUMBERS,
    "deposit": NUMBERS,
    "trim": [],
    "colours": [],
    "tags": ["red", "green, red", '"dark, blue" teal', "one two"],
}
OF_OTHER_APPS = ["name", "price", "deposit", "tags"]
SHAPES = ["new", "stored", "inline", "formset"]
SEEDS = 12


def add_product(random, shop):
    """Its values survive a trip through a form, since a page does not write a field's own trimming."""
    colours = list(Colour.objects.all())
    optional = {
        "weight": Decimal("1234.50"),
        "since": date(2030, 1, 2),
        "checked_at": datetime(2030, 1, 2, 23, 30, tzinfo=UTC),
        "details": {"sizes": [1]},
        "deposit": Money("0.50", "USD"),
        "trim": colours[0],
        "notes": "Oak",
        "is_sold": False,
    }
    values = {name: value for name, value in optional.items() if random.random() < 0.6}
    names = {"name_en": "Table", "name_de": "Tisch", "name_fr": "Bureau"}
    product = Product.objects.create(shop=shop, price=Money("1234.50", "NOK"), **names, **values)
    product.colours.set(random.sample(colours, random.randint(0, 2)))
    product.tags.set(random.sample(["green", "red", "dark blue"], random.randint(0, 3)))
    return product


class RowCase(Case):
    """Each form starts from rows that are read anew."""

    @classmethod
    def of(cls, seed, shape, shop):
        random = Random(f"{shape} {seed}")
        fields = list(dict.fromkeys([OF_OTHER_APPS[seed % 4], *random.sample(list(TEXTS), 4)]))
        options = {"fields": fields, "localized_fields": random.choice([None, ["weight", "since", "shelf"]])}
        product = add_product(random, shop)
        form, instance = {
            "new": (forms.modelform_factory(Product, **options), lambda: Product(shop=shop, name_en="New")),
            "stored": (forms.modelform_factory(Product, **options), lambda: Product.objects.get(pk=product.pk)),
            "inline": (
                forms.inlineformset_factory(Shop, Product, extra=1, can_delete_extra=False, **options),
                Shop.objects.get,
            ),
            "formset": (forms.modelformset_factory(Product, extra=0, can_delete=True, **options), Product.objects.all),
        }[shape]
        case = cls(random, form, TEXTS, {}, shape in ("inline", "formset"))
        case.page = Page(form, "page", instance=lambda step: instance())
        case.instance, case.argument = instance, "queryset" if shape == "formset" else "instance"
        return case

    def plain(self, data=None, files=()):
        self.arguments = {self.argument: self.instance()}
        return super().plain(data, files)


def all_rows():
    names = [column.attname for column in Product._meta.concrete_fields if column.name not in ("id", "saved_at")]
    related = [(list(one.colours.all()), sorted(one.tags.names())) for one in Product.objects.all()]
    return list(Product.objects.rewrite(False).values(*names)), related


def saved_by(plain):
    with transaction.atomic():
        plain.save()
        rows = all_rows()
        transaction.set_rollback(True)
    return rows


def answers_in(rows):
    """A formset's own fields are no answers."""
    return [(name, row[name]) for row in rows for name in TEXTS if name in row]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_page_saves_what_django_saves(begin_with, alice, shop, settings, shape):
    settings.USE_THOUSAND_SEPARATOR = True
    Colour.objects.bulk_create(Colour(name=name) for name in ("Red", "Blue", "Teal"))
    saved = 0
    for seed in range(SEEDS):
        Product.objects.all().delete()
        case = RowCase.of(seed, shape, shop)
        chart = saving(case.page)
        locale, other_locale = case.random.choices(LOCALES, k=2)
        with speaking(*locale):
            tab, blank = begin_with(chart), Html(str(case.plain()))
            names = case.renamed(tab)
            visible = {name: same for name, same in names.items() if same.split("-")[-1].startswith(tuple(TEXTS))}
            assert shown(tab, visible) == shown(blank, {same: same for same in visible.values()}), seed
            typed, _ = case.random_input(blank.controls)
            plain = case.plain(blank.values | typed)
            tab = tab.press("Next", extra={name: typed[same] for name, same in names.items() if same in typed})
            assert tab.heading.startswith("Page") != plain.is_valid(), (seed, plain.errors, tab.text)
            if not plain.is_valid():
                continue
            cleaned = [with_types(form.cleaned_data) for form in case.counted(plain)]
            rows, saved = saved_by(plain), saved + 1
        # A page that nobody has typed in has no language of its own, and shows its row in the reader's.
        with speaking(*other_locale if plain.has_changed() else locale):
            assert tab.open().press("Submit").heading == "Done", (seed, typed)
            assert all_rows() == rows, (seed, typed)
            assert answers_in(cleaned_from_check(chart, case.page, alice)) == answers_in(cleaned), seed
    assert saved >= SEEDS // 3
