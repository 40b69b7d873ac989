from decimal import Decimal

from django import forms
from django.contrib.auth.models import User


def managers():
    return User.objects.filter(groups__name="Managers", is_active=True).order_by("username")


class ClaimForm(forms.Form):
    purpose = forms.CharField(max_length=200)
    amount = forms.DecimalField(min_value=Decimal("0.01"), max_digits=8, decimal_places=2)
    manager = forms.ModelChoiceField(managers())


class ReassignForm(forms.Form):
    manager = forms.ModelChoiceField(managers(), label="New manager")
    reason = forms.CharField(label="Why they should decide", max_length=500)
