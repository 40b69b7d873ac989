from django.urls import include, path
from rest_framework.routers import SimpleRouter

from motive_django.api.attachments import FilesViewSet
from motive_django.views import ChartListView, ChartView
from testproject.grants.charts import FEE, Grant

router = SimpleRouter()
router.register("api", FilesViewSet.for_chart(Grant), basename="grant")
look = {
    "chart": Grant,
    "base_template": "base.html",
    "labels": {"Next": "Continue", "PayFee": f"Pay {FEE} and submit"},
    "extra_context": {"links": [("Your applications", "/grants/")]},
}

urlpatterns = [
    path("", include(router.urls)),
    path("", ChartListView.as_view(template_name="grants/list.html", **look)),
    path("<id>/", ChartView.as_view(template_name="grants/step.html", api="grant-detail", **look)),
]
