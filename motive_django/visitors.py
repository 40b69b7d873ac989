"""Drafts for people who have not logged in: MOTIVE = {"PRINCIPAL": "motive_django.visitors.principal"}."""

from secrets import token_hex
from typing import Any

from django.contrib.auth.signals import user_logged_in
from django.dispatch import receiver
from django.http import HttpResponse
from django.middleware.csrf import CsrfViewMiddleware
from django.utils import timezone
from django.utils.translation import gettext as _

from motive_django.chart.definition import Actor
from motive_django.chart.errors import Refused
from motive_django.services.host.users import hand_over, hand_over_one
from motive_django.stores import instances
from motive_django.web import callers, resuming

SESSION_KEY, SEEN_KEY = "motive_visitor", "motive_visitor_seen"
HOUR = 3600


def principal(request: Any) -> Actor:
    """The request's user if they are logged in, and otherwise a visitor whose key is kept in the session."""
    if request.user and request.user.is_authenticated:
        return Actor.of(request.user)
    # DRF checks CSRF only for users who are logged in.
    if csrf_failure(request):
        raise Refused("forbidden", _("The CSRF check failed. Reload the page."))
    session, key = request.session, f"{resuming.VISITOR}{token_hex(16)}"
    # A change to the session sets its cookie, which would replace that of a login in another tab.
    if callers.is_from_script(request) and (request.method == "GET" or SESSION_KEY not in session):
        return Actor(session.get(SESSION_KEY, key))
    _extend(session)
    return Actor(session.setdefault(SESSION_KEY, key))


def csrf_failure(request: Any) -> Any:
    """Django's answer to the request, if it fails the CSRF check."""
    return CsrfViewMiddleware(HttpResponse).process_view(request, HttpResponse, (), {})


def _extend(session: Any) -> None:
    """Django extends a session only when it is modified. Doing so at every request would cost a write each time."""
    now = int(timezone.now().timestamp())
    if now - session.get(SEEN_KEY, 0) >= min(session.get_expiry_age() // 100, HOUR):
        session[SEEN_KEY] = now


def is_visitor(actor: Actor) -> bool:
    return actor.key.startswith(resuming.VISITOR)


def resume_token(ref: str) -> str | None:
    """The token of a link to continue this draft. None once it is committed or finished, or belongs to a user."""
    return resuming.token_of(ref)


def renew_resume_token(ref: str) -> str | None:
    """End the present link, and shut out the devices that have used it. Gives the new token."""
    instances.renew_link(ref)
    return resuming.token_of(ref)


@receiver(user_logged_in)
def hand_over_drafts_at_login(request: Any, user: Any, **kwargs: object) -> None:
    session = getattr(request, "session", {})
    for draft in resuming.take_all(request):
        hand_over_one(draft.ref, draft.owner, to=user)
    if SESSION_KEY in session:
        hand_over(Actor(session[SESSION_KEY]), to=user)
        del session[SESSION_KEY]
