from django.urls import include, path
from rest_framework.routers import DefaultRouter

from motive_django.api import ChartViewSet
from testproject.subscriptions import views
from testproject.subscriptions.charts import Subscription

router = DefaultRouter()
router.register("accounts", ChartViewSet.for_chart(Subscription), basename="subscription")

urlpatterns = [path("webhook/", views.webhook), path("", include(router.urls))]
