"""A site for the browser's client: a draft that two people edit and pay for, behind a network that a test can cut."""

from uuid import uuid4

from django.http import HttpResponse
from django.urls import include, path
from pydantic import BaseModel, Field
from rest_framework.routers import SimpleRouter

import motive_django as motive
from motive_django import on, services
from motive_django.api import ChartViewSet
from testproject.urls import urlpatterns as examples

charges = []  # the `motive.Call` of each
cards = []  # exceptions for the next attempts to raise, or functions for them to call first
faults = {}  # for each browser: "down", or "deaf" if requests arrive and their answers are lost
requests = []  # the method, path and status of each request of a script that arrived


def network(get_response):
    """Middleware that fails a script's requests as a proxy does."""

    def handle(request):
        if request.headers.get("Sec-Fetch-Mode") == "navigate":
            return get_response(request)
        fault = faults.get(request.COOKIES.get("browser"))
        if fault != "down":
            response = get_response(request)
            requests.append((request.method, request.path, response.status_code))
        return HttpResponse(status=502) if fault == "down" or (fault and request.method != "GET") else response

    return handle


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


def roles(actor):
    return [motive.Role("clerk")] if actor.user else []


def _load(request, id):
    return services.load(Filing, id, actor=request.user)


router = SimpleRouter()
router.register("filings", ChartViewSet.for_chart(Filing), basename="filing")
urlpatterns = [
    path("blank/", lambda request: HttpResponse('<!doctype html><link rel="icon" href="data:,"><body></body>')),
    path("filings/<id>/totals/", lambda request, id: HttpResponse(str(_load(request, id).context.staff))),
    path("", include(router.urls)),
    *examples,
]
