"""A chart's steps as plain Django pages, which work without JavaScript."""

from motive_django.views.base import ChartListView
from motive_django.views.steps import ChartView

__all__ = ["ChartListView", "ChartView"]
