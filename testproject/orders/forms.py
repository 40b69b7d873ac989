from uuid import uuid4, uuid5

from django import forms
from django.db import transaction

from motive_django import SYSTEM, services
from testproject.orders.charts import Fulfilment
from testproject.orders.models import PRICES, Order


class OrderForm(forms.Form):
    items = forms.MultipleChoiceField(
        choices={item: f"{item}, {price}" for item, price in PRICES.items()}, widget=forms.CheckboxSelectMultiple
    )
    address = forms.CharField(max_length=200, required=False)
    nonce = forms.UUIDField(widget=forms.HiddenInput, initial=uuid4)

    @transaction.atomic
    def save(self, customer):
        data = self.cleaned_data
        nonce = uuid5(data["nonce"], str(customer.pk))  # nobody can take another customer's
        order, is_new = Order.objects.get_or_create(
            nonce=nonce, defaults={"customer": customer, "address": data["address"]}
        )
        if is_new:
            for item in dict.fromkeys(data["items"]):
                order.lines.create(item=item, price=PRICES[item])
            services.start(Fulfilment, order.pk, actor=SYSTEM, owner=customer)
        return order
