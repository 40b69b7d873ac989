from rest_framework.routers import DefaultRouter

from motive_django.api import ChartViewSet
from tests.app.charts.http import Booking

Bookings = ChartViewSet.for_chart(Booking)
router = DefaultRouter()
router.include_root_view = False
router.register("bookings", Bookings, basename="booking")
urlpatterns = router.urls
