from django.urls import include, path
from rest_framework.routers import SimpleRouter

from motive_django.api import ChartViewSet
from testproject.expenses import views
from testproject.expenses.charts import Expense

router = SimpleRouter()
router.register("api", ChartViewSet.for_chart(Expense), basename="api")

app_name = "expenses"
urlpatterns = [
    path("", views.index, name="index"),
    path("", include(router.urls)),
    path("<slug:id>/", views.claim, name="claim"),
]
