"""A chart's steps as plain Django pages, which work without JavaScript."""

from motive_django.views.charts import ChartView
from motive_django.views.lists import ChartListView, InboxView

__all__ = ["ChartListView", "ChartView", "InboxView"]
