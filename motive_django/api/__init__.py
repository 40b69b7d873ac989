"""The HTTP interface. Nothing is exposed unless the project routes it."""

from motive_django.api.probe import ready
from motive_django.api.viewsets import ChartViewSet

__all__ = ["ChartViewSet", "ready"]
