"""Who is calling, which instance they mean, and whether they may see it."""

import re
from typing import Any
from urllib.parse import unquote
from uuid import UUID

from django.contrib.auth import get_user_model
from django.db.models import Model

from motive_django.chart.compiler import Machine
from motive_django.chart.definition import SYSTEM, Actor, Ref
from motive_django.chart.errors import Refused, gettext_noop, printable
from motive_django.conf import get_settings, resolve
from motive_django.stores import Head, assignments, subjects

Id = int | UUID | str
Key = dict[str, Any]

ID = re.compile(r"[A-Za-z0-9_-]{1,200}")
MAX_KEY = 400  # characters of an actor's key; a longer one may not fit in an index
OWNER_ONLY = gettext_noop("Only the owner can change this draft.")


def as_actor(actor: Any) -> Actor:
    if isinstance(actor, Model) and not isinstance(actor, get_user_model()):
        # Its primary key would be taken for a user's, and reach that user's drafts.
        raise TypeError(f"A {actor._meta.label} is not a user. Pass a motive.Actor, or return one from PRINCIPAL.")
    known = Actor.of(actor)
    key = known.key
    if not key.strip() or len(key) > MAX_KEY or not (key.isprintable() or printable(key) == key):
        raise Refused("unauthenticated")
    return known


def principal(request: Any) -> Actor:
    """Return the actor of an HTTP request."""
    decide = get_settings().PRINCIPAL
    actor = as_actor(resolve(decide)(request) if decide else getattr(request, "user", None))
    # The browser names the actor whose edits it sends, because someone else may have signed in since the tab opened.
    if unquote(request.META.get("HTTP_MOTIVE_ACTOR", "")) not in ("", actor.key):
        raise Refused("unauthenticated")
    return actor


def key_of(machine: Machine, id: Id, actor: Actor) -> Key:
    """Return the columns by which to look the instance up."""
    if isinstance(id, Ref):
        return key_of_ref(id)
    text = str(id) if isinstance(id, str | int | UUID) and not isinstance(id, bool) else ""
    if not ID.fullmatch(text):
        raise Refused("malformed", errors={"id": "An id has 1 to 200 characters from A-Z, a-z, 0-9, _ and -."})
    if machine.chart.subject:
        text = subjects.canonical_id(machine.chart.subject, text) or ""
        if not text:
            raise Refused("not-found")
    return {"id": text, "chart": machine.name, "scope": "" if machine.shared else actor.key}


def key_of_ref(ref: str) -> Key:
    if not ID.fullmatch(ref):
        raise Refused("not-found")
    return {"ref": str(ref)}


def can_see_all(machine: Machine, actor: Actor) -> bool:
    return actor is SYSTEM or bool(machine.chart.can_view and machine.chart.can_view(actor))


def can_see(machine: Machine, head: Head, actor: Actor) -> bool:
    return head.chart == machine.name and (
        head.owner == actor.key
        or can_see_all(machine, actor)
        or (machine.shared and assignments.of_actor(actor).filter(instance=head.number).exists())
    )


def require_owner(head: Head, actor: Actor, problem: str = OWNER_ONLY) -> None:
    if actor is not SYSTEM and head.owner != actor.key:
        raise Refused("forbidden", problem)
