"""Drafts that two people edit and pay for."""

from decimal import Decimal
from typing import Annotated
from uuid import uuid4

from django import forms
from pydantic import AfterValidator, BaseModel, Field, field_validator, model_validator

import motive_django as motive
from motive_django import on
from motive_django.forms import Page

charges = []  # the `motive.Call` of each
cards = []  # exceptions for the next attempts to raise, or functions for them to call first


@motive.effect
def charge(call):
    if cards:
        if isinstance(card := cards.pop(0), Exception):
            raise card
        card()
    charges.append(call)
    return call.key


class Next(motive.Command): ...


class Back(motive.Command): ...


class Confirm(motive.Command): ...


class Pay(motive.Command):
    card: str = ""


class Owner(BaseModel):
    key: str = Field(default_factory=lambda: uuid4().hex)
    name: str = ""
    share: int = 0


class Address(BaseModel):
    street: str
    city: str


class Company(motive.Context):
    name: str = ""
    staff: int = 0
    answers: dict = {}
    owners: dict[str, Owner] = {}
    directors: list[Owner] = []
    address: Address | None = None


class Filing(motive.Chart[Company]):
    name = "filing"
    shared = True

    def can_start(actor):
        return True

    def editors(step):
        return motive.Role("clerk")

    class Open(motive.State):
        editable = ["name", "staff", "answers", "owners", "directors", "address"]

        class Writing(motive.State):
            transitions = [on(Next, "Review")]

        class Review(motive.State):
            transitions = [on(Pay, "Paid").effect(charge), on(Confirm, "Paid"), on(Back, "Writing")]

    class Paid(motive.Final): ...


class Nights(motive.Context):
    arrive: int = 1
    leave: int = 2
    rooms: int = 1
    total: int = 100

    @field_validator("rooms")
    @classmethod
    def at_least_one(cls, rooms):
        return max(rooms, 1)

    @model_validator(mode="after")
    def price(self):
        if not 0 < self.leave - self.arrive <= 7:
            raise ValueError("Stay for one to seven nights.")
        object.__setattr__(self, "total", 100 * (self.leave - self.arrive))
        return self


class Stay(motive.Chart[Nights]):
    """Its fields depend on each other."""

    name = "stay"

    class Open(motive.State):
        editable = ["arrive", "leave", "rooms"]
        transitions = [on(Pay, "Paid").effect(charge)]

    class Paid(motive.Final): ...


class Line(BaseModel):
    key: str = Field(default_factory=lambda: uuid4().hex)
    price: Decimal = Decimal(0)


class Prices(motive.Context):
    amount: Decimal = Decimal(0)
    weight: float = 0
    code: Annotated[str, AfterValidator(lambda text: text.strip().upper())] = ""
    line: Line = Line(key="only")
    lines: list[Line] = [Line(key="first")]


class Quote(motive.Chart[Prices]):
    """The server stores each of its fields in another form than it was typed."""

    name = "quote"

    class Open(motive.State):
        editable = list(Prices.model_fields)
        transitions = [on(Pay, "Paid").effect(charge)]

    class Paid(motive.Final): ...


class DetailsForm(forms.Form):
    name = forms.CharField(required=False)
    city = forms.CharField(required=False)
    themes = forms.MultipleChoiceField(
        choices={"arts": "Arts and crafts", "sport": "Games"}, widget=forms.CheckboxSelectMultiple, required=False
    )
    fee = forms.DecimalField(required=False, localize=True)
    scans = forms.FileField(required=False)


class Entry(motive.Context):
    details: dict = {}
    scans: motive.Files = motive.files(max_count=100, extensions=["txt"])


class Comment(motive.Command):
    text: str


class Stamped(motive.Event): ...


details = Page(DetailsForm, "details")


class Contest(motive.Chart[Entry]):
    """It is served as pages."""

    name = "contest"
    shared = True
    can_start, editors = Filing.can_start, Filing.editors

    class Open(motive.State):
        editable = ["details", "scans"]
        transitions = [on(Stamped, "Paid")]

        class Writing(motive.State):
            transitions = [on(Next, "Review").validate(details)]

        class Review(motive.State):
            transitions = [on(Pay, "Paid").effect(charge), on(Back, "Writing"), on(Comment)]

    class Paid(motive.Final): ...
