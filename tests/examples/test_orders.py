"""The orders example, through its pages."""

from copy import copy

import pytest
from django.contrib.auth.models import User
from django.test import Client

from motive_django import SYSTEM, services
from motive_django.models import Failure
from motive_django.testing import PageClient, drain
from testproject.orders import demo
from testproject.orders.charts import Fulfilment
from testproject.orders.models import Order
from tests.support.pages import Tab, markup


class Shop:
    """An order for a kettle at 24.90 and a lamp at 39.00."""

    def __init__(self, gateway):
        demo.populate()
        self.gateway, self.customer, self.keeper = gateway, Client(), Client()
        self.customer.force_login(User.objects.get(username="customer"))
        self.keeper.force_login(User.objects.get(username="shopkeeper"))
        form = PageClient(self.customer, "/orders/new/").fill(items=["Kettle", "Lamp"])
        self.page, again = (copy(form).press("Create").url for _ in range(2))
        assert again == self.page
        self.order = Order.objects.latest("pk")

    def click(self, client, command, **fields):
        return PageClient(client, self.page).fill(fields).press(command).text

    def pay(self, card="ok"):
        self.click(self.customer, "ChangeAddress", address="2 Example Street")
        return self.click(self.customer, "Pay", card=card)

    def get_ready(self):
        self.pay(), self.click(self.keeper, "Pack"), self.click(self.keeper, "Invoice")

    def line(self, item):
        return f"/orders/lines/{self.order.lines.get(item=item).pk}/"

    def ship(self, item):
        return PageClient(self.keeper, self.line(item)).fill(tracking=f"T-{item}").press("Ship").text

    def status(self):
        return Order.objects.get(pk=self.order.pk).status

    def shipments(self):
        return [child.state[0] for child in services.children(Fulfilment, self.order.pk, actor=SYSTEM)]

    def money(self):
        """Each charge, with its refunds."""
        charges = self.gateway.charges(services.load(Fulfilment, self.order.pk, actor=SYSTEM).ref)
        return [(charge["amount"], *charge.get("refunds", {}).values()) for charge in charges]


@pytest.fixture
def shop(db, gateway):
    yield Shop(gateway)
    assert not Failure.objects.filter(open=True).exists()


def test_the_demo_has_an_order_in_each_status_and_a_worker_moves_none(db):
    demo.populate()
    drain()
    assert sorted(Order.objects.values_list("status", flat=True)) == sorted(Order.Status.values)


def test_the_pages_take_an_order_from_its_form_to_the_last_shipment(shop):
    assert "Give an address first." in shop.customer.get(shop.page).text
    assert "The card was declined." in shop.pay("declined") and shop.status() == "new"
    shop.pay()
    assert "You do not have permission to do this." in Tab(shop.customer, shop.page).press("Pack").text
    for command, state in [("Pack", "Packed"), ("Invoice", "Ready")]:
        shop.click(shop.keeper, command)
        assert f"{shop.order.pk}/" in markup(PageClient(shop.keeper, f"/orders/?state={state}")).links
    forged = Tab(shop.customer, shop.line("Kettle")).press("Ship", "Ship", tracking="T-Kettle")
    assert "You do not have permission to do this." in forged.text
    assert "T-Kettle" in shop.ship("Kettle")
    drain()
    assert (shop.status(), shop.shipments()) == ("ready", ["Sent", "UnderWay"])
    shop.ship("Lamp"), drain()
    assert (shop.status(), shop.money()) == ("shipped", [("63.90",)])


def test_an_order_that_is_cancelled_before_it_is_paid_refunds_nothing(shop):
    drain(), shop.click(shop.customer, "Cancel")
    assert (drain(), shop.status(), shop.money()) == (0, "cancelled", [])


def test_an_order_that_is_cancelled_before_its_shipments_start_refunds_everything(shop):
    shop.pay(), shop.click(shop.customer, "Cancel"), drain()
    assert (shop.status(), shop.shipments(), shop.money()) == ("cancelled", [], [("63.90", "63.90")])


@pytest.mark.parametrize(
    ("sent", "status", "shipments", "money"),
    [
        ([], "cancelled", ["Stopped", "Stopped"], ("63.90", "63.90")),
        (["Kettle"], "cancelled", ["Sent", "Stopped"], ("63.90", "39.00")),
        (["Kettle", "Lamp"], "shipped", ["Sent", "Sent"], ("63.90",)),
    ],
)
def test_cancelling_waits_for_the_shipments_and_refunds_those_that_it_stopped(shop, sent, status, shipments, money):
    shop.get_ready()
    assert "Cancelling" in shop.click(shop.customer, "Cancel")
    for item in sent:  # no worker has told them yet
        shop.ship(item)
    assert (shop.status(), shop.money()) == ("ready", [("63.90",)])
    drain()
    assert (shop.status(), shop.shipments(), shop.money()) == (status, shipments, [money])


def test_an_address_is_changed_only_until_the_order_is_ready(shop):
    shop.pay()
    old = PageClient(shop.customer, shop.page)
    shop.click(shop.keeper, "Pack"), shop.click(shop.keeper, "Invoice")
    assert old.fill(address="Elsewhere").press("ChangeAddress").response.status_code == 409
    assert Tab(shop.customer, shop.page).press("ChangeAddress", "ChangeAddress", address="Elsewhere").status == 409
    assert Order.objects.get(pk=shop.order.pk).address == "2 Example Street"
    assert f"Kettle of order {shop.order.pk}" in PageClient(shop.keeper, "/orders/inbox/").text
