from datetime import timedelta

import motive_django as motive
from motive_django.forms import Wizard
from testproject.grants import forms
from testproject.payments import charge_card

FEE = "25.00"


class PayFee(motive.Command): ...


class Application(motive.Context):
    """The chart adds a field for the input of each page."""

    budget: motive.Files = motive.files(max_count=1, max_bytes=5 * 2**20, extensions=["pdf", "csv"])
    letters: motive.Files = motive.files(max_count=3)
    contact: dict = {}  # These hold the values that the forms have cleaned.
    grantee: dict | None = None
    consortium: list[dict] = []
    proposal: dict = {}
    receipt: str | None = None


@motive.effect(idempotent_for=timedelta(hours=24))
def charge_fee(call):
    return charge_card(call, FEE, "ok")["id"]


class Grant(motive.Chart[Application]):
    name = "grant"
    ttl = timedelta(days=90)
    title = lambda step: step.context.project.get("title")

    class Drafting(Wizard):
        pages, summary = forms.PAGES, "Review"
        submit = [motive.on(PayFee, "Submitted").effect(charge_fee).assign(lambda step: {"receipt": step.receipt})]

    class Submitted(motive.Final):
        committed = True
