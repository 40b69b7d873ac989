"""Links with which a visitor continues one draft on another device. That device then acts as the draft's owner."""

from typing import Any, NamedTuple

from django.core import signing

from motive_django.chart.definition import Actor
from motive_django.stores import instances
from motive_django.stores.instances import Resumable

VISITOR = "visitor:"  # begins a visitor's key
SESSION_KEY = "motive_resumed"
MOST = 20  # drafts that one session remembers, since it may be stored in a cookie


class Resumed(NamedTuple):
    """What a session keeps of a link that it has used."""

    token: str
    has_submitted: bool = False  # that ends the link, but whoever did it must still see the result


def token_of(ref: str) -> str | None:
    draft = instances.resumable(ref)
    return _signer(draft).sign(ref) if draft and _is_open(draft) else None


def draft_of(token: str, *, even_if_submitted: bool = False) -> Resumable | None:
    ref = token.partition(".")[0]
    draft = instances.resumable(ref) if ref.isalnum() and ref.isascii() else None
    if draft is None or not (_is_open(draft) or even_if_submitted):
        return None
    try:
        _signer(draft).unsign(token)
    except signing.BadSignature:
        return None
    return draft


def _is_open(draft: Resumable) -> bool:
    return draft.owner.startswith(VISITOR) and not draft.is_submitted


def _signer(draft: Resumable) -> signing.Signer:
    """Another owner, or a renewal, gives another signature."""
    return signing.Signer(sep=".", salt=f"{__name__}:{draft.owner}:{draft.link_renewals or 0}")


def remember(request: Any, chart: str, id: str, resumed: Resumed) -> None:
    others = [(key, value) for key, value in request.session.get(SESSION_KEY, {}).items() if key != f"{chart} {id}"]
    request.session[SESSION_KEY] = dict([*others, (f"{chart} {id}", list(resumed))][-MOST:])


def _recall(request: Any, chart: str, id: str) -> Resumed | None:
    kept = getattr(request, "session", {}).get(SESSION_KEY, {}).get(f"{chart} {id}")
    return Resumed(*kept) if kept else None


def owner_for(request: Any, chart: str, id: str) -> Actor | None:
    """The owner of this instance, if the session has a link to it that still holds."""
    resumed = _recall(request, chart, id)
    draft = draft_of(resumed.token, even_if_submitted=resumed.has_submitted) if resumed else None
    return Actor(draft.owner) if draft and draft.id == id else None


def note_if_submitted(request: Any, chart: str, id: str) -> None:
    """After a write that `owner_for` allowed. A payment that is under way may be committed by a worker."""
    resumed = _recall(request, chart, id)
    if resumed and not resumed.has_submitted:
        draft = draft_of(resumed.token, even_if_submitted=True)
        if draft and (draft.is_submitted or draft.claim_due):
            remember(request, chart, id, resumed._replace(has_submitted=True))


def take_all(request: Any) -> list[Resumable]:
    """The drafts that the session may still open. It forgets them."""
    kept = (Resumed(*one) for one in getattr(request, "session", {}).pop(SESSION_KEY, {}).values())
    drafts = (draft_of(one.token, even_if_submitted=one.has_submitted) for one in kept)
    return [draft for draft in drafts if draft]
