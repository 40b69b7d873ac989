"""Links with which a visitor continues one draft on another device. That device then acts as the draft's owner."""

from contextlib import suppress
from typing import Any

from django.core import signing

from motive_django.stores import instances
from motive_django.stores.instances import Resumable

VISITOR = "visitor:"  # begins a visitor's key
SESSION_KEY = "motive_resumed"
MOST = 20  # drafts that one session remembers, since it may be stored in a cookie


def token_of(ref: str) -> str | None:
    draft = instances.resumable(ref)
    return _signer(draft).sign(ref) if draft and _has_link(draft) else None


def draft_of(token: str) -> Resumable | None:
    draft = _signed_for([token])
    return draft if draft and _has_link(draft) else None


def _has_link(draft: Resumable) -> bool:
    return draft.owner.startswith(VISITOR) and not (draft.committed or draft.done)


def _signer(draft: Resumable, later: int = 0) -> signing.Signer:
    """Another owner, a renewal or a submission gives another signature. `later` counts submissions still to come."""
    submissions = (draft.submitted or int(draft.committed or draft.done)) + later
    return signing.Signer(sep=".", salt=f"{__name__}:{draft.owner}:{draft.link_renewals or 0}:{submissions}")


def _signed_for(tokens: list[str]) -> Resumable | None:
    """The instance for which one of these holds now. They all name the same."""
    ref = tokens[0].partition(".")[0] if tokens else ""
    draft = instances.resumable(ref) if ref.isalnum() and ref.isascii() else None
    for token in tokens if draft else ():
        with suppress(signing.BadSignature):
            return draft if draft and _signer(draft).unsign(token) else None
    return None


def remember(request: Any, draft: Resumable) -> None:
    """Let the session open a draft. A payment that is under way may be committed by a worker, after this request."""
    tokens = [_signer(draft, later).sign(draft.ref) for later in ((0, 1) if draft.claim_due else (0,))]
    name, kept = f"{draft.chart} {draft.id}", request.session.get(SESSION_KEY, {})
    if kept.get(name) != tokens:
        others = [(key, own) for key, own in kept.items() if key != name]
        request.session[SESSION_KEY] = dict([*others, (name, tokens)][-MOST:])


def recall(request: Any, chart: str, id: str) -> Resumable | None:
    """This instance, if the session has a link to it that still holds."""
    draft = _signed_for(getattr(request, "session", {}).get(SESSION_KEY, {}).get(f"{chart} {id}", []))
    return draft if draft and draft.id == id else None


def follow(request: Any, before: Resumable) -> None:
    """After a write by way of a link. A submission ends that, but whoever made it must still see the result."""
    draft = instances.resumable(before.ref)
    if draft and (draft.owner, draft.link_renewals) == (before.owner, before.link_renewals):
        remember(request, draft)


def take_all(request: Any) -> list[Resumable]:
    """The drafts that the session may still open. It forgets them."""
    drafts = map(_signed_for, getattr(request, "session", {}).pop(SESSION_KEY, {}).values())
    return [draft for draft in drafts if draft]
