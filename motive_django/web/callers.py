"""Who makes an HTTP request, and whether it comes from a page's script."""

from typing import Any
from urllib.parse import unquote

from django.conf import settings
from django.core.signing import BadSignature, Signer

from motive_django.chart.definition import Actor
from motive_django.chart.errors import Refused
from motive_django.conf import get_settings, resolve
from motive_django.services.step.access import as_actor
from motive_django.web.resuming import VISITOR

PAGE_SALT = "motive_django.api.page"


def principal(request: Any, resumed_owner: Actor | None = None) -> Actor:
    """Return the actor of an HTTP request. A visitor who has used a link to a draft acts as its owner."""
    decide = get_settings().PRINCIPAL
    caller = as_actor(resolve(decide)(request) if decide else getattr(request, "user", None))
    is_resuming = resumed_owner and caller.key.startswith(VISITOR)
    actor = as_actor(resumed_owner if is_resuming else caller).for_one_call(request=True)
    # The browser names the actor whose edits it sends, because someone else may have signed in since the tab opened.
    if unquote(request.META.get("HTTP_MOTIVE_ACTOR", "")) not in ("", actor.key):
        raise Refused("unauthenticated")
    return actor


def is_from_script(request: Any) -> bool:
    return "HTTP_MOTIVE_ACTOR" in request.META or "HTTP_MOTIVE_REDRAW" in request.META


def keep_session_cookie(request: Any) -> None:
    """Django deletes a cookie whose session has ended. By then, a login in another tab may have replaced it."""
    if is_from_script(request):
        request.COOKIES.pop(settings.SESSION_COOKIE_NAME, None)


def page_header(url: str) -> dict[str, str]:
    """The header with which a page's script may use its session at this URL of the API, and below it."""
    return {"Motive-Page": Signer(salt=PAGE_SALT).sign_object(unquote(url))}


def has_page_header(request: Any) -> bool:
    """Whether the request has a `page_header` that was made for its URL, or for one above it."""
    signed = request.META.get("HTTP_MOTIVE_PAGE")
    if not signed:
        return False
    try:
        url = Signer(salt=PAGE_SALT).unsign_object(signed)
    except BadSignature:
        return False
    return f"{request.path}/".startswith(url.removesuffix("/") + "/")
