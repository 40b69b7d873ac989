from django.urls import path

from motive_django.views import ChartListView, ChartView, InboxView
from testproject.orders import views
from testproject.orders.charts import Fulfilment, Shipment

links = {"links": [("All orders", "/orders/"), ("Waiting for you", "/orders/inbox/"), ("New order", "/orders/new/")]}
look = {"base_template": "base.html", "extra_context": links}

app_name = "orders"
urlpatterns = [
    path("", ChartListView.as_view(chart=Fulfilment, heading="Orders", **look)),
    path("new/", views.NewOrderView.as_view(extra_context=links)),
    path("inbox/", InboxView.as_view(routes={"order": "orders:order", "shipment": "orders:shipment"}, **look)),
    path("<int:id>/", views.OrderView.as_view(chart=Fulfilment, **look), name="order"),
    path(
        "lines/<int:id>/",
        ChartView.as_view(chart=Shipment, forms={"Ship": None}, history=True, **look),
        name="shipment",
    ),
]
