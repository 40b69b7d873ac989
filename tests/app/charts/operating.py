"""An order with nested parallel states, and ways to get it stuck."""

from datetime import timedelta
from types import SimpleNamespace

import motive_django as motive
from motive_django import after, done, on

# What the outside world does next, and what it has seen. Tests reset it.
outside = SimpleNamespace(error=None, charges=[], receipts=[])


def fail_if_told():
    if outside.error:
        raise RuntimeError(outside.error)


class Review(motive.Command): ...


class Pay(motive.Command): ...


class Packed(motive.Event):
    note: str = ""


class Invoiced(motive.Event): ...


class OrderReceipt(motive.Intent):
    card: str


class Contents(motive.Context):
    items: list[str] = []
    card: str = ""
    receipt: str | None = None


@motive.effect
def charge(call):
    outside.charges.append(call.key)
    fail_if_told()
    return "ch_1"


@motive.handler(OrderReceipt, attempts=1, ordered=True)
def mail_receipt(intent, delivery):
    fail_if_told()
    outside.receipts.append(delivery.key)


def has_items(step):
    return step.context.items


class Order(motive.Chart[Contents]):
    name = "operated-order"
    hidden = ["card"]
    snapshot_history = True

    class Cart(motive.State):
        editable = ["items"]
        transitions = [on(Review, "Payment").when(has_items).assign(lambda step: {"card": "card-4242"})]

    class Payment(motive.State):
        invariants = [lambda context: None if context.items else "There is nothing to pay for."]
        transitions = [
            on(Pay, "Fulfilment")
            .effect(charge)
            .assign(lambda step: {"receipt": step.receipt})
            .emit(lambda step: OrderReceipt(card=step.context.card)),
            after(timedelta(days=1), "Cart"),
        ]

    class Fulfilment(motive.Parallel):
        committed = True
        transitions = [done("Fulfilment", "Closed")]

        class Shipping(motive.State):
            class Packing(motive.State):
                transitions = [on(Packed, "Shipped").assign(lambda step: fail_if_told())]

            class Shipped(motive.Final): ...

        class Billing(motive.State):
            class Invoicing(motive.State):
                transitions = [on(Invoiced, "Billed")]

            class Billed(motive.Final): ...

    class Closed(motive.Final): ...
