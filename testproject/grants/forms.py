from datetime import date

from django import forms

KINDS = {"individual": "Myself", "organisation": "An organisation"}
THEMES = {"arts": "Arts", "nature": "Nature", "science": "Science"}


class ApplicantForm(forms.Form):
    name = forms.CharField(label="Your name", max_length=100)
    email = forms.EmailField()
    kind = forms.ChoiceField(label="Applying for", choices=KINDS, widget=forms.RadioSelect)


class OrganisationForm(forms.Form):
    name = forms.CharField(label="Registered name", max_length=100)
    number = forms.RegexField(r"^\d{8}$", label="Registration number", help_text="Eight digits.")
    charity = forms.BooleanField(label="It is a charity", required=False)


class ProjectForm(forms.Form):
    title = forms.CharField(max_length=100)
    summary = forms.CharField(widget=forms.Textarea({"rows": 3}), max_length=2000)
    themes = forms.MultipleChoiceField(choices=THEMES, widget=forms.CheckboxSelectMultiple, required=False)
    amount = forms.DecimalField(help_text="From 500 to 50,000.", min_value=500, max_value=50_000, decimal_places=2)
    starts = forms.DateField(label="Start date", widget=forms.DateInput({"type": "date"}))

    def clean_starts(self):
        if self.cleaned_data["starts"] < date.today():
            raise forms.ValidationError("Choose a day that has not passed.")
        return self.cleaned_data["starts"]


class DocumentsForm(forms.Form):
    budget = forms.FileField(help_text="A PDF or CSV file of up to 5 MB.")
    letters = forms.FileField(label="Letters of support", help_text="Up to three.", required=False)
