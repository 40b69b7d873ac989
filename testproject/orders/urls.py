from django.urls import path

from testproject.orders import views

app_name = "orders"
urlpatterns = [
    path("", views.index, name="index"),
    path("<int:id>/", views.order, name="order"),
    path("lines/<int:id>/", views.ship, name="ship"),
]
