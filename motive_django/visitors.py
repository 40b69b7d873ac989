"""Drafts for people who have not logged in: MOTIVE = {"PRINCIPAL": "motive_django.visitors.principal"}."""

from secrets import token_hex
from typing import Any

from django.contrib.auth.signals import user_logged_in
from django.dispatch import receiver
from django.http import HttpResponse
from django.middleware.csrf import CsrfViewMiddleware
from django.utils.translation import gettext as _

from motive_django.chart.definition.actors import Actor
from motive_django.chart.errors import Refused
from motive_django.services.host.users import hand_over

SESSION_KEY = "motive_visitor"


def principal(request: Any) -> Actor:
    """The request's user, or else a visitor who is known by the session."""
    if request.user and request.user.is_authenticated:
        return Actor.of(request.user)
    # DRF checks CSRF only for those who are logged in.
    plain = getattr(request, "_request", request)
    if CsrfViewMiddleware(HttpResponse).process_view(plain, HttpResponse, (), {}):
        raise Refused("forbidden", _("The CSRF check failed. Reload the page."))
    return Actor(request.session.setdefault(SESSION_KEY, f"visitor:{token_hex(16)}"))


@receiver(user_logged_in)
def keep_drafts(request: Any, user: Any, **kwargs: object) -> None:
    session = getattr(request, "session", {})
    if SESSION_KEY in session:
        hand_over(Actor(session[SESSION_KEY]), to=user)
        del session[SESSION_KEY]
