from pydantic import Field

import motive_django as motive
from motive_django import assigned, on
from motive_django.forms import Page
from testproject.vendors.forms import CompanyForm
from testproject.vendors.roles import team_of


class Submit(motive.Command): ...


class Accept(motive.Command): ...


class SendBack(motive.Command):
    comment: str = Field(min_length=1, max_length=500)


class Vendor(motive.Context):
    company: dict = {}
    comment: str = ""


company = Page(CompanyForm, "company")


class Onboarding(motive.Chart[Vendor]):
    name = "onboarding"
    tenanted = True
    can_start = lambda actor, tenant: actor.holds(team_of(tenant, "staff"))
    editors = lambda step: team_of(step.tenant, "staff")
    projection = motive.Projection("vendors.VendorRow", company.cleaned)
    title = lambda step: company.cleaned(step).get("name")

    class Drafting(motive.State):
        editable = ["company"]
        transitions = [on(Submit, "Review").validate(company)]

    class Review(motive.State):
        committed = True
        assignees = lambda step: team_of(step.tenant, "finance")
        excluded = lambda step: step.authors
        transitions = [
            on(Accept, "Accepted").allow(assigned),
            on(SendBack, "Drafting").allow(assigned).assign(lambda step: {"comment": step.event.comment}),
        ]

    class Accepted(motive.Final): ...
