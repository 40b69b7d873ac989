"""A tenanted chart with every kind of participant, the people of two tenants, and its routes."""

from django import forms
from django.contrib.auth.models import User
from django.core.files.base import ContentFile
from django.urls import include, path
from rest_framework.routers import SimpleRouter

import motive_django as motive
from motive_django import Role, assigned, on, services
from motive_django.api.attachments import FilesViewSet
from motive_django.forms import Page
from motive_django.views import ChartListView, ChartView, InboxView

A, B = Role("a"), Role("b")
HELD = {
    "owner": ["a", "b"],
    "editor": ["a", "a:staff"],
    "viewer": ["a", "a:audit"],
    "assignee": ["a", "a:finance"],
    "past_assignee": ["a", "a:intake"],
    "excluded": ["a", "a:finance", "a:barred"],
    "member": ["a"],
    "former_member": ["a:staff", "a:audit", "a:finance", "a:intake"],
    "outsider": ["b", "b:staff", "b:audit", "b:finance", "b:intake"],
    "auditor": [],  # whom can_view admits
}
held, asked = {}, []


def roles(actor):
    asked.append(actor.key)
    return map(Role, held[actor.user.username] if actor.user else ())


def members(role):
    return User.objects.filter(username__in=[name for name, keys in held.items() if role.key in keys])


def team(name):
    return lambda step: Role(f"{step.tenant.key}:{name}")


class TakeIn(motive.Command): ...


class Remark(motive.Command): ...


class PayDuty(motive.Command): ...


class Decide(motive.Command): ...


class Papers(motive.Context):
    page: dict = {}
    scans: motive.Files = motive.files()
    secret: str = "unset"


class PageForm(forms.Form):
    subject = forms.CharField(required=False)
    scans = forms.FileField(required=False)


class Check(motive.Chart):
    name = "dossier-check"
    shared = True

    class Checking(motive.State):
        assignees = lambda step: [Role("a:finance"), Role("b:finance")]


class Dossier(motive.Chart[Papers]):
    name = "dossier"
    tenanted = True
    hidden = ["secret"]
    can_start = lambda actor, tenant: not actor.holds(Role(f"{tenant.key}:audit"))
    can_view = lambda actor: actor.user is not None and actor.user.username == "auditor"
    editors = team("staff")
    viewers = team("audit")
    title = lambda step: f"{step.context.page.get('subject')} {step.context.secret}"
    projection = motive.Projection(
        "app.DossierRow", lambda step: {"subject": step.context.page.get("subject"), "secret": step.context.secret}
    )

    class Open(motive.State):
        editable = ["page", "scans"]
        excluded = lambda step: [*step.authors, Role("a:barred")]
        transitions = [on(Remark).validate(Page(PageForm, "page")), on(PayDuty).effect(lambda call: "receipt")]

        class Intake(motive.State):
            assignees = team("intake")
            transitions = [on(TakeIn, "Review").allow(assigned).assign(lambda step: {"secret": "s3cret"})]

        class Review(motive.State):
            assignees = team("finance")
            children = [motive.spawn(Check, each=lambda step: {"only": {}}, cancel=None)]
            transitions = [on(Decide, "Decided").allow(assigned)]

    class Decided(motive.Final): ...


def begun(people, subject="Mill"):
    return services.start(Dossier, actor=people.owner, tenant=A, context={"page": {"subject": subject}})


def in_review(people, subject="Mill"):
    id = begun(people, subject).id
    services.attach(Dossier, id, "scans", ContentFile(b"scan", "scan.txt"), actor=people.owner)
    return services.advance(Dossier, id, TakeIn(), actor=people.past_assignee)


class InTenant:
    chart = Dossier

    def get_tenant(self):
        return Role(self.kwargs["tenant"]) if "tenant" in self.kwargs else None


class Api(InTenant, FilesViewSet): ...


class ListPage(InTenant, ChartListView): ...


class InboxPage(InTenant, InboxView): ...


class InstancePage(InTenant, ChartView): ...


router = SimpleRouter()
router.register("api", Api, basename="dossier")
routes = [
    path("", include(router.urls)),
    path("", ListPage.as_view()),
    path("inbox/", InboxPage.as_view()),
    path("<id>/", InstancePage.as_view()),
]
urlpatterns = [path("any/", include(routes)), path("in/<tenant>/", include(routes))]
