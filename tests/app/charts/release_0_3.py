"""The chart of tests/fixtures/submissions-0.3.jsonl. It stands for a project on that release: never change it."""

from datetime import timedelta

from django import forms

import motive_django as motive
from motive_django import on
from motive_django.forms import Page, Wizard


class Submit(motive.Command): ...


class SendBack(motive.Command): ...


class Refund(motive.Command): ...


class Trip(motive.Context):
    trip: dict = {}
    fares: dict = {}
    ticket: motive.Files = motive.files()
    refunded: str = ""


class TripForm(forms.Form):
    day = forms.DateField()
    ticket = forms.FileField()


class FareForm(forms.Form):
    amount = forms.DecimalField(localize=True)


@motive.effect(idempotent_for=timedelta(days=1))
def refund(call):
    return str(call.submission["fares.out.amount"].value)


def note_refund(step):
    return {"refunded": step.receipt}


class SampleExpenses(motive.Chart[Trip]):
    name = "sample-expenses"

    class Drafting(Wizard):
        pages = {"Trip": Page(TripForm, "trip"), "Fares": Page(forms.formset_factory(FareForm), "fares")}
        submit = [on(Submit, "Review"), on(Refund, "Refunded").effect(refund).assign(note_refund)]

    class Review(motive.State):
        transitions = [on(SendBack, "Summary"), on(Refund, "Refunded").effect(refund).assign(note_refund)]

    class Refunded(motive.Final): ...
