"""A chart for an existing model, whose status column follows the state. Each line has a shipment of its own."""

from datetime import timedelta
from decimal import Decimal
from typing import Literal

from django.contrib.auth.models import Group
from pydantic import Field

import motive_django as motive
from motive_django import assigned, done, on
from testproject.orders.models import Order
from testproject.payments import RefundRequested, charge_card, find_charge


class Pay(motive.Command):
    card: Literal["ok", "declined"] = "ok"


class ChangeAddress(motive.Command):
    address: str = Field(min_length=1, max_length=200)


class Cancel(motive.Command): ...


class Pack(motive.Command): ...


class Invoice(motive.Command): ...


class Ship(motive.Command):
    tracking: str = Field(min_length=1, max_length=50)


class Stop(motive.Event): ...


class LineStopped(motive.Event):
    price: Decimal


class AllEnded(motive.Event): ...


class Parcel(motive.Context):
    price: Decimal = Decimal(0)


class Bill(motive.Context):
    total: Decimal = Decimal(0)
    payment: str | None = None  # an order that was adopted has none
    refund: Decimal = Decimal(0)


def shop(step):
    return Group.objects.filter(name="Shop")


def works_in_the_shop(actor):
    return actor.user is not None and actor.user.groups.filter(name="Shop").exists()


def note_tracking(step):
    step.subject.tracking = step.event.tracking
    step.subject.save()


def note_address(step):
    step.subject.address = step.event.address
    step.subject.save(update_fields=["address"])


change_address = on(ChangeAddress).in_transaction(note_address)


@motive.effect(idempotent_for=timedelta(hours=24), reconcile=find_charge)
def charge(call):
    return charge_card(call, call.context.total, call.event.card)


def request_refund(step):
    bill = step.context
    return RefundRequested(payment=bill.payment, amount=bill.refund) if bill.payment else None


class Shipment(motive.Chart[Parcel]):
    name = "shipment"
    subject = motive.Subject("orders.OrderLine")
    title = lambda step: f"{step.subject.item} of order {step.subject.order_id}"
    can_view = works_in_the_shop

    class UnderWay(motive.State):
        transitions = [on(Ship, "Sent").allow(assigned).in_transaction(note_tracking), on(Stop, "Stopped")]
        assignees = shop

    class Sent(motive.Final): ...

    class Stopped(motive.Final): ...


class Fulfilment(motive.Chart[Bill]):
    name = "order"
    subject = motive.Subject(
        "orders.Order",
        state_field="status",
        values={
            "New": Order.Status.NEW,
            "Processing": Order.Status.PROCESSING,
            ("Packed", "Invoicing"): Order.Status.PACKED,
            "Shipping": Order.Status.READY,
            "Shipped": Order.Status.SHIPPED,
            "Cancelled": Order.Status.CANCELLED,
        },
    )
    title = lambda step: f"Order {step.id}"
    can_view = works_in_the_shop

    class New(motive.State):
        transitions = [
            on(Pay, "Processing")
            .when(lambda step: step.subject.address, because="Give an address first.")
            .validate(lambda step: {"total": sum(line.price for line in step.subject.lines.all())})
            .effect(charge)
            .assign(lambda step: {"payment": step.receipt["id"]}),
            change_address,
            on(Cancel, "Cancelled"),
        ]

    class Processing(motive.Parallel):
        committed = True
        transitions = [
            done("Processing", "Shipping"),
            change_address,
            on(Cancel, "Cancelled").assign(lambda step: {"refund": step.context.total}),
        ]
        assignees = shop

        class Goods(motive.State):
            class Packing(motive.State):
                transitions = [on(Pack, "Packed").allow(assigned)]

            class Packed(motive.Final): ...

        class Papers(motive.State):
            class Invoicing(motive.State):
                transitions = [on(Invoice, "Invoiced").allow(assigned)]

            class Invoiced(motive.Final): ...

    class Shipping(motive.State):
        committed = True
        children = [
            motive.spawn(
                Shipment,
                each=lambda step: {line.pk: {"price": line.price} for line in step.subject.lines.all()},
                done=lambda key, child: LineStopped(price=child.context.price) if "Stopped" in child.state else None,
                all_done=AllEnded,
                cancel=Stop,
            )
        ]
        transitions = [
            on(LineStopped).assign(lambda step: {"refund": step.context.refund + step.event.price}),
            on(AllEnded, "Cancelled").when(lambda step: step.context.refund),
            on(AllEnded, "Shipped"),
        ]

        class Ready(motive.State):
            transitions = [on(Cancel, "Cancelling")]

        class Cancelling(motive.State):  # a line may leave before it is stopped, so the order waits to hear of each
            entry = [motive.tell(lambda step: step.children, lambda step: Stop())]

    class Shipped(motive.Final): ...

    class Cancelled(motive.Final):
        entry = [motive.emit(request_refund)]
