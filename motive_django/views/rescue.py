"""Keeps what a person has typed when their post finds them logged out, has an old CSRF token, or finds no draft."""

from typing import Any

from django.core import signing
from django.forms.utils import pretty_name
from django.http import HttpRequest, QueryDict

from motive_django.chart.definition import USER, Actor
from motive_django.views.shown import ShownPage

SESSION_KEY = "motive_unsaved"


def signature(actor: Actor) -> str:
    """A page posts this back, so that only someone who was shown a page can have a post kept."""
    return signing.Signer(salt=SESSION_KEY).sign(actor.key)


def keep(request: HttpRequest) -> dict[str, Any] | None:
    """Keep a user's post in the session, which outlives their login. Gives the context of the page that says so."""
    if (key := _signer_of(request)) is None:
        return None
    user = getattr(request, "user", None)
    must_log_in = key.startswith(USER) and hasattr(request, "session") and Actor.of(user).key != key
    if must_log_in:
        request.session[SESSION_KEY] = {"path": request.path, "actor": key, "post": _kept(request).urlencode()}
    return _typed(request) | {"must_log_in": must_log_in}


def offer_again(request: HttpRequest) -> dict[str, Any] | None:
    """The context of a page that can send a post again, without its button. It may be forged, so nothing is kept."""
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin" or _signer_of(request) is None:
        return None
    post = _kept(request)
    names = [name for name in post if "-" in name or name in (*ShownPage._fields, "ref", "actor", "locale")]
    return _typed(request) | {"again": [(name, text) for name in names for text in post.getlist(name)]}


def take(request: HttpRequest, actor: Actor) -> QueryDict | None:
    """The post that was kept for this person and this page."""
    kept = getattr(request, "session", {}).get(SESSION_KEY)
    if not kept or (kept["path"], kept["actor"]) != (request.path, actor.key):
        return None
    del request.session[SESSION_KEY]
    return QueryDict(kept["post"])


def _signer_of(request: HttpRequest) -> str | None:
    try:
        return signing.Signer(salt=SESSION_KEY).unsign(request.POST.get("actor", ""))
    except signing.BadSignature:
        return None


def _kept(request: HttpRequest) -> QueryDict:
    """The post without the values of `once` fields, which some widgets post with no prefix."""
    post = request.POST.copy()
    for name in post.get("once", "").split(","):
        post.pop(name, None)
        post.pop(name.partition("-")[2], None)
    return post


def _typed(request: HttpRequest) -> dict[str, Any]:
    typed = [
        (pretty_name(name.rpartition("-")[2]), ", ".join(texts))
        for name, texts in _kept(request).lists()
        if "-" in name and not name.startswith("initial-") and any(texts)
    ]
    return {"typed": typed, "has_files": bool(request.FILES)}
