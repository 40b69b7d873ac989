from django.urls import include, path
from rest_framework.routers import DefaultRouter

from testproject.checkout import views

router = DefaultRouter()
router.register("drafts", views.CheckoutViewSet, basename="checkout")

urlpatterns = [path("webhook/", views.webhook), path("", include(router.urls))]
