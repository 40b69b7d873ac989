"""Django forms and DRF serializers as `.validate` functions."""

from motive_django.forms.pages import Page, all_of

__all__ = ["Page", "all_of"]
