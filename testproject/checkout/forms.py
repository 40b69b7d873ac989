from decimal import Decimal

from django import forms

PRICES = {"tea": Decimal("4.10"), "cup": Decimal("7.25"), "pot": Decimal("19.90")}


def cart_form(snapshot):
    class CartForm(forms.Form):
        items = forms.MultipleChoiceField(
            choices={item: f"{item.capitalize()}, {price}" for item, price in PRICES.items()},
            initial=snapshot.context.items,
            widget=forms.CheckboxSelectMultiple,
        )

    return CartForm


class AddressForm(forms.Form):
    street = forms.CharField()
    city = forms.CharField()
