from datetime import timedelta
from decimal import Decimal

import motive_django as motive
from motive_django import on
from motive_django.forms import Page, all_of
from testproject import gateway
from testproject.grants import forms

FEE = Decimal("25.00")


class Continue(motive.Command): ...


class Back(motive.Command): ...


class PayFee(motive.Command): ...


class Application(motive.Context):
    # The input as it was typed, which may be unfinished.
    applicant: dict = {}
    organisation: dict = {}
    project: dict = {}
    budget: motive.Files = motive.files(max_count=1, max_bytes=5 * 2**20, extensions=["pdf", "csv"])
    letters: motive.Files = motive.files(max_count=3)
    # The values that the forms have cleaned.
    contact: dict = {}
    grantee: dict | None = None
    proposal: dict = {}
    receipt: str | None = None


def for_organisation(step):
    return step.context.applicant.get("kind") == "organisation"


applicant = Page(forms.ApplicantForm, "applicant", into="contact")
organisation = Page(forms.OrganisationForm, "organisation", into="grantee", when=for_organisation)
project = Page(forms.ProjectForm, "project", into="proposal")
documents = Page(forms.DocumentsForm, "documents")


@motive.effect(idempotent_for=timedelta(hours=24))
def charge_fee(call):
    try:
        return gateway.Client().charge(FEE, key=call.key, reference=call.ref)["id"]
    except gateway.Declined as error:
        raise motive.EffectFailed(error) from error


class Grant(motive.Chart[Application]):
    name = "grant"
    ttl = timedelta(days=90)

    class Drafting(motive.State):
        # Editable at every step, so that a tab left on an earlier one still saves. Paying checks it all again.
        editable = ["applicant", "organisation", "project", "budget", "letters"]

        class Applicant(motive.State):
            transitions = [
                on(Continue, "Organisation").when(for_organisation).validate(applicant),
                on(Continue, "Project").validate(applicant),
            ]

        class Organisation(motive.State):
            transitions = [on(Continue, "Project").validate(organisation), on(Back, "Applicant")]

        class Project(motive.State):
            transitions = [
                on(Continue, "Documents").validate(project),
                on(Back, "Organisation").when(for_organisation),
                on(Back, "Applicant"),
            ]

        class Documents(motive.State):
            transitions = [on(Continue, "Review").validate(documents), on(Back, "Project")]

        class Review(motive.State):
            transitions = [
                on(PayFee, "Submitted")
                .validate(all_of(applicant, organisation, project, documents))
                .effect(charge_fee)
                .assign(lambda step: {"receipt": step.receipt}),
                on(Back, "Documents"),
            ]

    class Submitted(motive.Final):
        committed = True
