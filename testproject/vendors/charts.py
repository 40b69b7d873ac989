from pydantic import Field

import motive_django as motive
from motive_django import assigned, on
from motive_django.forms import Page, Wizard
from testproject.vendors.forms import CompanyForm, ContactFormSet
from testproject.vendors.models import Vendor
from testproject.vendors.roles import organisation_of, team_of


class Submit(motive.Command): ...


class Accept(motive.Command): ...


class SendBack(motive.Command):
    comment: str = Field(min_length=1, max_length=500)


class Application(motive.Context):
    vendor: int | None = None  # the published vendor that this application changes
    company: dict = {}
    contacts: dict = {}
    comment: str = ""


def vendor(step):
    """Staff can put any key in `vendor`, so it is looked for only in their own organisation."""
    own = {"organisation_id": organisation_of(step.tenant)}
    return Vendor.objects.filter(pk=step.context.vendor, **own).first() or Vendor(**own)


company = Page(CompanyForm, "company", instance=vendor)
contacts = Page(ContactFormSet, "contacts", instance=vendor)


def publish(step):
    contacts.save(step, instance=company.save(step))


class Onboarding(motive.Chart[Application]):
    name = "onboarding"
    tenanted = True
    can_start = lambda actor, tenant: actor.holds(team_of(tenant, "staff"))
    editors = lambda step: team_of(step.tenant, "staff")
    projection = motive.Projection("vendors.VendorRow", company.cleaned)
    title = lambda step: company.cleaned(step).get("name")

    class Drafting(Wizard):
        pages = {"Company": company, "Contacts": contacts}
        editable = ["vendor"]
        submit = [on(Submit, "Review").assign(lambda step: {"comment": ""})]

    class Review(motive.State):
        committed = True
        assignees = lambda step: team_of(step.tenant, "finance")
        excluded = lambda step: step.authors
        transitions = [
            on(Accept, "Accepted").allow(assigned).in_transaction(publish),
            on(SendBack, "Summary").allow(assigned).assign(lambda step: {"comment": step.event.comment}),
        ]

    class Accepted(motive.Final): ...
