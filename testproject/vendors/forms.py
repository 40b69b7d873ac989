from django import forms

from testproject.vendors.models import Contact, Vendor

CompanyForm = forms.modelform_factory(Vendor, fields=["name", "country", "amount"])
ContactFormSet = forms.inlineformset_factory(
    Vendor, Contact, fields=["name", "email"], extra=1, max_num=20, validate_max=True
)
