"""Keeps what a person has typed when their post finds them logged out, or finds no draft."""

from typing import Any

from django.core import signing
from django.forms.utils import pretty_name
from django.http import HttpRequest, QueryDict

from motive_django.chart.definition import USER, Actor

SESSION_KEY = "motive_unsaved"


def signature(actor: Actor) -> str:
    """A page posts this back, so that only someone who was shown a page can have a post kept."""
    return signing.Signer(salt=SESSION_KEY).sign(actor.key)


def keep(request: HttpRequest) -> dict[str, Any] | None:
    """Keep a user's post in the session, which outlives their login. Gives the context of the page that says so."""
    try:
        key = signing.Signer(salt=SESSION_KEY).unsign(request.POST.get("actor", ""))
    except signing.BadSignature:
        return None
    user = getattr(request, "user", None)
    must_log_in = key.startswith(USER) and hasattr(request, "session") and Actor.of(user).key != key
    if must_log_in:
        request.session[SESSION_KEY] = {"path": request.path, "actor": key, "post": request.POST.urlencode()}
    typed = [
        (pretty_name(name.rpartition("-")[2]), ", ".join(texts))
        for name, texts in request.POST.lists()
        if "-" in name and not name.startswith("initial-") and any(texts)
    ]
    return {"must_log_in": must_log_in, "typed": typed, "has_files": bool(request.FILES)}


def take(request: HttpRequest, actor: Actor) -> QueryDict | None:
    """The post that was kept for this person and this page."""
    kept = getattr(request, "session", {}).get(SESSION_KEY)
    if not kept or (kept["path"], kept["actor"]) != (request.path, actor.key):
        return None
    del request.session[SESSION_KEY]
    return QueryDict(kept["post"])
