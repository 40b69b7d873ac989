"""Charts that sell seats, at a price that a form takes from a row."""

from decimal import Decimal

from django import forms

import motive_django as motive
from motive_django import on, services
from motive_django.forms import Back, Next, Page, Wizard, all_of
from testproject.vendors.models import Vendor


class Pay(motive.Command): ...


class Submit(motive.Command): ...


class GuestForm(forms.Form):
    name = forms.CharField()


class SeatsForm(forms.Form):
    count = forms.IntegerField(min_value=1, max_value=8)

    def clean(self):
        return self.cleaned_data | {"price": Vendor.objects.get(name="Hall").amount}


class Order(motive.Context):
    guest: dict = {}
    seats: dict = {}
    booked: dict = {}
    total: Decimal = Decimal(0)


def add_up(step):
    return {"total": Decimal(step.context.booked["price"]) * step.context.booked["count"]}


def charging(charged, read=lambda call: call.context.total):
    return lambda call: charged.append(read(call)) or "receipt"


def tickets(transition, seats=None, *, has_total=True, context=Order, **options):
    """A wizard that works out its total on entering the summary."""

    class Tickets(motive.Chart[context]):
        name = "tickets"

        class Booking(Wizard):
            pages = {"Guest": Page(GuestForm, "guest"), "Seats": seats or Page(SeatsForm, "seats", into="booked")}
            submit = [transition]

            class Summary(motive.State):
                entry = [motive.assign(add_up)] if has_total else []

        class Done(motive.Final): ...

    for name, value in options.items():
        setattr(Tickets, name, value)
    return Tickets


def by_hand(transition, *, has_total=True):
    """The same without a wizard. Its total is assigned on `Next`."""
    guest, seats = Page(GuestForm, "guest"), Page(SeatsForm, "seats", into="booked")
    to_summary = on(Next, "Summary").validate(seats)

    class ByHand(motive.Chart[Order]):
        name = "by-hand"

        class Booking(motive.State):
            editable = ["guest", "seats"]

            class Guest(motive.State):
                transitions = [on(Next, "Seats").validate(guest)]

            class Seats(motive.State):
                transitions = [to_summary.assign(add_up) if has_total else to_summary, on(Back, "Guest")]

            class Summary(motive.State):
                transitions = [transition.validate(all_of(guest, seats)), on(Back, "Seats")]

        class Done(motive.Final): ...

    return ByHand


def at_summary(chart, actor, **context):
    services.start(chart, 1, actor=actor, context={"guest": {"name": "A"}, "seats": {"count": "1"}} | context)
    services.advance(chart, 1, Next(), actor=actor)
    return services.advance(chart, 1, Next(), actor=actor)


def commands_on(tab):
    return [button["value"] for button in tab.buttons if button.get("name") == "command" and "hidden" not in button]


def set_price(price):
    Vendor.objects.filter(name="Hall").update(amount=price)
