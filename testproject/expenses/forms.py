from decimal import Decimal

from django import forms
from django.contrib.auth.models import User


def managers():
    return User.objects.filter(groups__name="Managers", is_active=True).order_by("username")


class ManagerForm(forms.Form):
    manager = forms.TypedChoiceField(coerce=int, choices=lambda: managers().values_list("pk", "username"))


class ClaimForm(ManagerForm):
    field_order = ["purpose", "amount"]
    purpose = forms.CharField(max_length=200)
    amount = forms.DecimalField(min_value=Decimal("0.01"), max_digits=8, decimal_places=2)
