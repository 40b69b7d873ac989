"""A link to continue later. Mail scanners open links, so it grants nothing until the button on its page is pressed."""

from typing import Any

from django.http import HttpResponse, HttpResponseRedirect

from motive_django import visitors
from motive_django.chart.errors import Refused
from motive_django.services.host.users import hand_over_one
from motive_django.stores.instances import Resumable
from motive_django.web import resuming


def show(view: Any, token: str) -> HttpResponse:
    draft = _draft(view, token)
    if _can_open_already(view) and (draft is None or draft.owner == view.actor.key):
        return HttpResponseRedirect(view.request.path)
    context = {"token": draft and token, "base_template": view.base_template}
    response: HttpResponse = view.response_class(
        view.request, "motive_django/resume.html", context, status=200 if draft else 404
    )
    response["Referrer-Policy"] = "strict-origin"  # the address holds the token
    return response


def use(view: Any, token: str) -> HttpResponse:
    """Someone who is logged in takes the draft over, as they would by logging in afterwards."""
    draft, request = _draft(view, token), view.request
    if draft is None:
        return show(view, token)
    if visitors.is_visitor(view.actor):
        resuming.remember(request, draft)
        return HttpResponseRedirect(request.path)
    return HttpResponseRedirect(f"../{hand_over_one(draft.ref, draft.owner, to=view.actor) or draft.id}/")


def renew(view: Any) -> None:
    """The device that asks for it keeps its access."""
    instance = view.look_up(view.kwargs["id"])
    head = instance.head
    token = visitors.renew_resume_token(head.ref) if instance.is_owned_by(view.actor) else None
    if token and view.resumed and (draft := resuming.draft_of(token)):
        resuming.remember(view.request, draft)


def _can_open_already(view: Any) -> bool:
    try:
        view.look_up(view.kwargs["id"])
    except Refused:
        return False
    return True


def _draft(view: Any, token: str) -> Resumable | None:
    draft = resuming.draft_of(token)
    return draft if draft and (draft.chart, draft.id) == (view.machine.name, str(view.kwargs["id"])) else None
