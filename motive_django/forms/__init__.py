"""Django forms, formsets and DRF serializers as the pages of a chart."""

from motive_django.chart.definition.pages import ToSummary
from motive_django.forms.pages import Page
from motive_django.forms.sequences import all_of
from motive_django.forms.wizards import Back, Next, Wizard

__all__ = ["Back", "Next", "Page", "ToSummary", "Wizard", "all_of"]
