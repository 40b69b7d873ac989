"""The HTTP interface. Nothing is exposed unless the project routes it."""

from motive_django.api.viewsets import ChartViewSet, ready

__all__ = ["ChartViewSet", "ready"]
