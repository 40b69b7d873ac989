"""A project's charts, as the docs write them. Each line that ends in "wrong" must be an error, and no other."""

# pyright: strict

from datetime import date, timedelta
from decimal import Decimal
from typing import Any, assert_type

import motive_django as motive
from motive_django import SYSTEM, on, services


class Next(motive.Command): ...


class Pay(motive.Command): ...


class Shipped(motive.Event):
    name = "order.shipped"
    tracking: str


class Packed(motive.Event):
    sku: str = ""


class Receipt(motive.Intent):
    total: Decimal


class Reminder(motive.Intent): ...


class Basket(motive.Context):
    items: list[str] = []
    total: Decimal = Decimal(0)
    receipt: str | None = None
    patience: timedelta = timedelta(days=1)
    team: str = "sales"
    scans: motive.Files = motive.files(max_count=2)


class Trip(motive.Context):
    day: date | None = None


@motive.effect(idempotent_for=timedelta(hours=24), reconcile=lambda call: call.key)
def charge(call: motive.Call[Basket, Pay]) -> str:
    return f"{call.context.total} {call.key}"


@motive.effect
def book(call: motive.Call[Trip]) -> str:
    return call.key


async def print_label(call: motive.Call[Basket]) -> dict[str, str]:
    return {"tracking": call.key}


def is_tracked(step: motive.Step[Basket, Shipped]) -> bool:
    return bool(step.event.tracking and step.context.items)


def is_owner(step: motive.Step[motive.Context, motive.Command]) -> bool:
    return step.actor == step.owner


def has_day(step: motive.Step[Trip]) -> bool:
    return step.context.day is not None


def is_paid(basket: Basket) -> str | None:
    return None if basket.receipt else "It is not paid."


def finance(step: motive.Step[Basket]) -> motive.Role:
    return motive.Role(f"{step.tenant.key}:finance")


def is_staff(actor: motive.Actor) -> bool:
    return bool(actor.user and actor.user.is_staff)


basket = motive.typed(Basket)


class Parcel(motive.Chart):
    name = "parcel"
    shared = True
    can_start = lambda actor: actor.user is not None
    can_view = lambda actor: actor.holds(motive.Role("auditor"))

    class Packing(motive.State):
        defer = [Shipped]
        transitions = [on(Shipped, "Sent").tell(lambda step: step.parent, lambda step: step.event)]

    class Sent(motive.Final): ...


class Journey(motive.Chart[Trip]):
    name = "journey"
    shared = tenanted = True
    subject = motive.Subject("travel.Journey", state_field="status")
    can_start = lambda actor, row, tenant: row.traveller == actor.user and tenant.key
    viewers = lambda step: [motive.Role("auditor"), step.owner]

    @staticmethod
    def can_view(actor: motive.Actor) -> bool:
        return is_staff(actor)

    @staticmethod
    def title(step: motive.Step[Trip]) -> str:
        return str(step.context.day)

    class Planning(motive.State):
        transitions = [on(Pay).when(has_day).effect(book)]

        @staticmethod
        def assignees(step: motive.Step[Trip]) -> motive.Actor:
            return step.owner


class Checkout(motive.Chart[Basket]):
    name = "checkout"
    version = 2
    upgrades = {1: lambda state, context: (state, context | {"team": "sales"})}
    shared = tenanted = True
    can_view = is_staff
    editors = lambda step: motive.Role(f"{step.tenant.key}:{step.context.team}")
    viewers = finance
    title = lambda step: step.context.receipt
    projection = motive.Projection("shop.BasketRow", lambda step: {"total": step.context.total})

    @staticmethod
    def can_start(actor: motive.Actor, row: Any, tenant: motive.Role) -> bool:
        return actor.holds(tenant)

    class Cart(motive.State):
        editable = ["items"]
        assignees = lambda step: step.owner
        transitions = [
            basket.on(Next, "Review")
            .allow(is_owner)
            .when(lambda step: step.context.items, because="The cart is empty.")
            .validate(lambda step: {"team": step.context.team.strip()})
            .assign(lambda step: {"total": len(step.context.items)})
        ]

    class Review(motive.State):
        assignees = finance
        excluded = lambda step: step.authors
        transitions = [
            basket.on(Pay, "Paid")
            .allow(motive.assigned)
            .effect(charge)
            .assign(lambda step: {"receipt": step.receipt})
            .emit(lambda step: Receipt(total=step.context.total)),
            basket.after(lambda step: step.context.patience, "Cart"),
            basket.always("Cart").when(lambda step: not step.context.items),
            motive.after(timedelta(days=9), "Cart").emit(lambda step: [Reminder()]),
        ]

    class Paid(motive.State):
        committed = True
        invariants = [is_paid, lambda context: context.total >= 0]
        entry = [basket.assign(lambda step: {"items": step.context.items[:9]}), motive.emit(lambda step: Reminder())]
        activities = [motive.activity(print_label, done=Shipped), motive.activity(lambda call: call.key)]
        children = [
            motive.spawn(
                Parcel,
                each=lambda step: {sku: {} for sku in step.context.items},
                done=lambda key, child: Packed(sku=key),
                all_done=Packed,
                cancel=None,
            )
        ]
        transitions = [
            basket.on(Shipped, "Closed").when(is_tracked),
            basket.on(Next).when(lambda step: step.is_in("Paid")).effect(lambda call: call.context.total),
        ]

    class Closed(motive.Final): ...


@motive.handler(Receipt)
async def mail_receipt(intent: Receipt, delivery: motive.Delivery) -> None: ...


@motive.handler(Receipt)
@motive.handler(Reminder)
def log_either(intent: Receipt | Reminder, delivery: motive.Delivery) -> None: ...


assert_type(services.load(Checkout, 1, actor=SYSTEM).context, Basket)
assert_type(services.advance(Checkout, 1, Next(), actor=SYSTEM).context, Basket)
assert_type(motive.fold(Checkout, motive.begin(Checkout).snapshot, Next()).snapshot.context, Basket)


async def twin() -> None:
    assert_type((await services.aload(Checkout, 1, actor=SYSTEM)).context, Basket)


basket.on(Next).when(lambda step: step.context.itmes)  # wrong
basket.on(Next).allow(lambda step: step.context.itmes)  # wrong
basket.on(Next).validate(lambda step: {"items": step.context.itmes})  # wrong
basket.on(Next).effect(lambda call: call.context.itmes)  # wrong
basket.on(Next).assign(lambda step: {"items": step.context.itmes})  # wrong
basket.on(Next).emit(lambda step: Receipt(total=step.context.totl))  # wrong
basket.on(Next).raise_event(lambda step: Packed(sku=step.context.taem))  # wrong
basket.on(Next).in_transaction(lambda step: step.context.itmes)  # wrong
basket.on(Next).tell(lambda step: step.parent, lambda step: Packed(sku=step.context.taem))  # wrong
basket.always().when(lambda step: step.context.itmes)  # wrong
basket.done("Paid").when(lambda step: step.context.itmes)  # wrong
basket.after(timedelta(1)).when(lambda step: step.context.itmes)  # wrong
basket.after(lambda step: step.context.patiense)  # wrong
basket.assign(lambda step: {"items": step.context.itmes})  # wrong
basket.emit(lambda step: Receipt(total=step.context.totl))  # wrong
basket.raise_event(lambda step: Packed(sku=step.context.taem))  # wrong
basket.in_transaction(lambda step: step.context.itmes)  # wrong
basket.tell(lambda step: step.context.itmes, lambda step: None)  # wrong
basket.on(Next).when(has_day)  # wrong
basket.on(Pay).effect(book)  # wrong
on(Next).effect(charge)  # wrong
on(Next).when(is_tracked)  # wrong
on(Next).when(lambda step: step.event.tracking)  # wrong
services.advance(Checkout, 1, Next, actor=SYSTEM)  # wrong


@motive.handler(Reminder)  # wrong
def remind(intent: Receipt, delivery: motive.Delivery) -> None: ...


class Careless(motive.Chart[Basket]):
    can_view = lambda actor: actor.usr  # wrong
    editors = lambda step: step.onwer  # wrong
