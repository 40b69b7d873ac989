from django.contrib.auth.models import Group, User

from motive_django import services
from testproject.orders.charts import Fulfilment
from testproject.orders.models import PRICES, Order


def populate():
    """Create an order in each status, as if from before the chart existed, and adopt them."""
    customer = User.objects.get_or_create(username="customer")[0]
    User.objects.get_or_create(username="shopkeeper")[0].groups.add(Group.objects.get_or_create(name="Shop")[0])
    for status in Order.Status:
        order = Order.objects.create(customer=customer, address="1 Example Street", status=status)
        for item, price in PRICES.items():
            order.lines.create(item=item, price=price)
    services.adopt(Fulfilment, owner=lambda order: order.customer)
