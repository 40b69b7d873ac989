"""A chart for an existing model, whose status column follows the state."""

from django.contrib.auth.models import Group
from pydantic import Field

import motive_django as motive
from motive_django import assigned, done, on
from testproject.orders.models import Order


class Confirm(motive.Command): ...


class Cancel(motive.Command): ...


class Pack(motive.Command): ...


class Invoice(motive.Command): ...


class Ship(motive.Command):
    tracking: str = Field(min_length=1, max_length=50)


def shop(step):
    return Group.objects.filter(name="Shop")


def note_tracking(step):
    step.subject.tracking = step.event.tracking
    step.subject.save()


class Fulfilment(motive.Chart):
    name = "order"
    subject = motive.Subject(
        "orders.Order",
        state_field="status",
        values={
            "New": Order.Status.NEW,
            "Processing": Order.Status.PROCESSING,
            ("Packed", "Invoicing"): Order.Status.PACKED,
            "Ready": Order.Status.READY,
            "Shipped": Order.Status.SHIPPED,
            "Cancelled": Order.Status.CANCELLED,
        },
    )

    def can_view(actor):
        return actor.user is not None and actor.user.groups.filter(name="Shop").exists()

    class New(motive.State):
        transitions = [
            on(Confirm, "Processing").when(lambda step: step.subject.address, because="Give an address first."),
            on(Cancel, "Cancelled"),
        ]

    class Processing(motive.Parallel):
        committed = True
        transitions = [
            done("Processing", "Ready"),
            on(Cancel, "Cancelled").when(lambda step: step.is_in("Packing"), because="It is packed."),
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

    class Ready(motive.State):
        committed = True
        transitions = [on(Ship, "Shipped").allow(assigned).in_transaction(note_tracking)]
        assignees = shop

    class Shipped(motive.Final): ...

    class Cancelled(motive.Final): ...
