from django import forms

COUNTRIES = {"DE": "Germany", "FR": "France", "NO": "Norway", "GB": "United Kingdom"}


class CompanyForm(forms.Form):
    name = forms.CharField(max_length=100)
    country = forms.ChoiceField(choices={"": "", **COUNTRIES})
    amount = forms.DecimalField(label="Yearly spend", min_value=0, max_digits=12, decimal_places=2)
