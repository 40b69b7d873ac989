"""Two people edit and pay at random, through pages and the API, while prices and rows change under them."""

import os
from decimal import Decimal
from random import Random
from uuid import uuid4

import pytest
from django import forms
from django.test import Client

import motive_django as motive
from motive_django import SYSTEM, on, services
from motive_django.forms import Back, Next, Page, Wizard, all_of
from testproject.vendors.models import Contact, Vendor
from tests.submissions.kit import Pay, commands_on
from tests.support.pages import Tab

SEEDS = range(int(os.environ.get("SEEDS", "16")))
MOST_CLICKS = 12  # through the three pages twice, with a refusal each time


class Venue(forms.ModelChoiceField):
    def label_from_instance(self, row):
        return f"{row.name} at {row.amount:.0f}"


class Seats(forms.Form):
    hall = Venue(Vendor.objects.order_by("pk"), empty_label=None)
    count = forms.IntegerField(min_value=1, max_value=8, initial=1)

    def clean(self):
        hall = self.cleaned_data.get("hall")
        return self.cleaned_data | {"price": hall and hall.amount, "stamp": uuid4()}


class Meals(forms.Form):
    meals = forms.IntegerField(min_value=0, initial=0)


class Booking(motive.Context):
    seats: dict = {}
    meals: dict = {}
    guests: dict = {}
    booked: dict = {}
    ordered: dict = {}
    invited: list[dict] = []
    total: int = 0


def price_of(context):
    seats = Decimal(context.booked["price"]) * context.booked["count"]
    return int(seats + 3 * context.ordered.get("meals", 0) + 5 * len(context.invited))


def booking(kind, editor, submitted, declines):
    seats = Page(Seats, "seats", into="booked")
    meals = Page(Meals, "meals", into="ordered", when=lambda step: seats.cleaned(step).get("count", 0) > 4)
    rows = forms.modelformset_factory(Contact, fields=["name"], extra=0)
    guests = Page(rows, "guests", into="invited", instance=lambda step: Contact.objects.order_by("pk"))
    add_up = lambda step: {"total": price_of(step.context)}

    def record(step):
        submitted.append((step.context, [answer.text for answer in step.submission.answers]))

    def charge(call):
        if declines and declines.pop():
            raise motive.EffectDeclined("No.")
        record(call)
        return "receipt"

    pay = on(Pay, "Done").in_transaction(record) if kind == "free" else on(Pay, "Done").effect(charge)

    class WithWizard(Wizard):
        pages = {"Seats": seats, "Meals": meals, "Guests": guests}
        submit = [pay]

        class Summary(motive.State):
            entry = [motive.assign(add_up)]

    class ByHand(motive.State):
        editable = ["seats", "meals", "guests"]

        class Seats(motive.State):
            transitions = [on(Next, "Meals").validate(seats)]

        class Meals(motive.State):
            transitions = [on(Next, "Guests").validate(meals), on(Back, "Seats")]

        class Guests(motive.State):
            transitions = [on(Next, "Summary").validate(guests).assign(add_up), on(Back, "Meals")]

        class Summary(motive.State):
            transitions = [pay.validate(all_of(seats, meals, guests)), on(Back, "Guests")]

    class Chart(motive.Chart[Booking]):
        name, shared, can_start = "booking", True, lambda actor: True
        editors = lambda step: editor
        title = lambda step: f"Total {step.context.total}."
        Drafting = ByHand if kind == "by hand" else WithWizard

        class Done(motive.Final): ...

    return Chart


class Person:
    """Has a page and a client of the API, each with what it was last given."""

    def __init__(self, random, user, id, submitted):
        self.random, self.submitted, self.client, self.api = random, submitted, Client(), f"/api/{id}/"
        self.client.force_login(user)
        self.tab, self.snapshot = Tab(self.client, f"/{id}/"), None
        self.read()

    def typed(self):
        choose = self.random.choice
        seats = {"count": choose("1258x"), "hall": str(choose(list(Vendor.objects.values_list("pk", flat=True))))}
        return choose([("seats", seats), ("seats", seats), ("meals", {"meals": choose("012")})])

    def press(self, command, tab=None):
        tab = tab or self.tab
        self.tab = tab.press(command)
        if self.submitted:
            [(context, answers)] = self.submitted
            assert tab.heading == "Summary" and f"Total {context.total}." in tab.text and answers == tab.answers

    def reload(self):
        self.tab = self.tab.open(self.tab.url.partition("?")[0])

    def click(self):
        commands = commands_on(self.tab)
        if commands:
            self.press(commands[0] if self.random.random() < 0.85 else commands[-1])

    def double_click(self):
        if commands := commands_on(tab := self.tab):
            self.press(commands[0])
            if not self.submitted:
                self.press(commands[0], tab)

    def change(self):
        field, values = self.typed()
        page = self.tab.open(f"?page={field.title()}")
        if any(name.startswith(f"{field}-") for name in page.values):
            is_done = self.random.random() < 0.6 and any(button.get("name") == "done" for button in page.buttons)
            self.tab = page.click("done", field, **values) if is_done else page.press(None, field, **values)
            self.reload()

    def read(self):
        self.snapshot = self.client.get(self.api).json()

    def call(self, method, path, **body):
        body |= {"token": self.snapshot["token"]}
        answer = getattr(self.client, method)(self.api + path, body, "application/json")
        assert answer.status_code < 500, answer.text
        self.snapshot = answer.json() if answer.status_code == 200 else answer.json().get("snapshot", self.snapshot)

    def autosave(self):
        field, values = self.typed()
        self.call("patch", "", context={field: values})

    def fire(self):
        seen, edit = self.snapshot, dict([self.typed()] if self.random.random() < 0.3 else [])
        command = next(one for one in seen["commands"] if one["name"] in ("Next", "Pay"))
        self.call("post", "send/" if command["effect"] else "advance/", event=command["name"], context=edit)
        if self.submitted:
            [(context, _)] = self.submitted
            given = seen["context"] | edit
            assert (context.total, context.seats, context.invited) == (given["total"], given["seats"], given["invited"])
            # Only a submit that charges nothing may go on with the person's own edit.
            assert context.booked == given["booked"] or not command["effect"]

    def finish(self):
        self.reload()
        for _ in range(MOST_CLICKS):
            if self.submitted:
                return
            if any(button.get("name") == "take" for button in self.tab.buttons):
                self.tab = self.tab.click("take")
            elif "seats-count" in self.tab.values:
                self.tab = self.tab.press("Next", "seats", count="2")
            elif self.tab.heading == "Summary" and ("Go back to its page" in self.tab.text or self.tab.status == 422):
                self.tab = self.tab.press("Back").press("Back").press("Back")  # a chart by hand has no other way
            else:
                self.press(commands_on(self.tab)[0])
        assert self.submitted, self.tab.text


@pytest.mark.once
@pytest.mark.parametrize("kind", ["paying", "free", "by hand"])
def test_every_charge_and_submission_is_what_that_person_was_given_and_all_can_finish(serve, alice, bob, hall, kind):
    Vendor.objects.create(organisation=hall.organisation, name="Barn", amount=7)
    early = 0
    for seed in SEEDS:
        random, submitted, declines = Random(seed), [], []
        serve(chart := booking(kind, bob, submitted, declines))
        Contact.objects.all().delete()
        id = services.start(chart, actor=alice, context={"seats": {"hall": str(hall.pk), "count": "1"}}).id
        people = [Person(random, user, id, submitted) for user in (alice, bob)]
        meanwhile = [
            lambda: Vendor.objects.filter(name=random.choice(["Hall", "Barn"])).update(amount=random.randint(1, 99)),  # noqa: B023
            lambda: Contact.objects.create(vendor=hall, name=f"Guest {random.randint(1, 99)}"),  # noqa: B023
            lambda: Contact.objects.filter(pk__in=Contact.objects.order_by("pk")[:1]).delete(),
            lambda: declines.append(True),  # noqa: B023
        ]
        for _ in range(random.randint(5, 40)):
            one = random.choice(people)
            own = [one.click, one.click, one.double_click, one.reload, one.change, one.read, one.autosave, one.fire]
            random.choice(own * 2 + meanwhile)()
            if submitted:
                early += 1
                break
        declines.clear()
        random.choice(people).finish()
        [(context, answers)] = submitted
        assert [[one.text for one in made.answers] for made in services.submissions(chart, id, actor=SYSTEM)] == [
            answers
        ]
        assert kind == "by hand" or context.total == price_of(context), seed
    assert 0 < early < len(SEEDS)
