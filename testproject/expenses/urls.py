from django.urls import include, path
from rest_framework.routers import SimpleRouter

from motive_django.api import ChartViewSet
from motive_django.views import ChartListView, InboxView
from testproject.expenses.charts import Expense
from testproject.expenses.views import ClaimView

router = SimpleRouter()
router.register("api", ChartViewSet.for_chart(Expense), basename="api")
look = {
    "chart": Expense,
    "base_template": "base.html",
    "labels": {"ApproveAsFinance": "Approve for Finance", "after:Review": "Nobody had decided yet"},
    "extra_context": {"links": [("All claims", "/expenses/"), ("Waiting for you", "/expenses/inbox/")]},
}

app_name = "expenses"
urlpatterns = [
    path("", include(router.urls)),
    path("", ChartListView.as_view(heading="Expense claims", **look)),
    path("inbox/", InboxView.as_view(**look)),
    path("<id>/", ClaimView.as_view(**look), name="claim"),
]
