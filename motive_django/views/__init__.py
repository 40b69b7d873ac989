"""A chart's steps as plain Django pages, which work without JavaScript."""

from motive_django.views.charts import ChartListView, ChartView

__all__ = ["ChartListView", "ChartView"]
