from django.urls import include, path
from rest_framework.routers import SimpleRouter

from motive_django.api import ChartViewSet
from motive_django.views import ChartListView, ChartView
from testproject.cards import CardForm
from testproject.subscriptions import views
from testproject.subscriptions.charts import Subscription

router = SimpleRouter()
router.register("accounts", ChartViewSet.for_chart(Subscription), basename="subscription")
look = {
    "chart": Subscription,
    "base_template": "base.html",
    "labels": {"UseCard": "Use this card", "after:Active": "Charged for the month", "after:Overdue": "Charged again"},
    "extra_context": {"links": [("Your subscriptions", "/subscriptions/")]},
}

urlpatterns = [
    path("webhook/", views.webhook),
    path("", include(router.urls)),
    path("", ChartListView.as_view(heading="Your subscriptions", **look)),
    path("<id>/", ChartView.as_view(forms={"UseCard": CardForm}, history=True, **look)),
]
