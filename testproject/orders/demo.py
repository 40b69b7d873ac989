from django.contrib.auth.models import Group, User

from motive_django import services
from testproject.orders.charts import Fulfilment
from testproject.orders.models import Order


def populate():
    """Create an order in each status, as if from before the chart existed, and adopt them."""
    customer = User.objects.get_or_create(username="customer")[0]
    User.objects.get_or_create(username="shopkeeper")[0].groups.add(Group.objects.get_or_create(name="Shop")[0])
    for item, status in zip(["Kettle", "Lamp", "Chair", "Rug", "Clock", "Vase"], Order.Status, strict=True):
        Order.objects.create(customer=customer, item=item, address="1 Example Street", status=status)
    services.adopt(Fulfilment, owner=lambda order: order.customer)
