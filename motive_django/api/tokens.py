"""Which commands the API refuses without a token. A client's copy may be a week old, and networks repeat requests."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.utils.translation import gettext as _

from motive_django.chart.compiler import Machine
from motive_django.chart.definition import SYSTEM, Actor, Event
from motive_django.chart.definition.pages import checked_by
from motive_django.chart.errors import Refused

NEVER_CURRENT = "missing"


def is_paying_submit(machine: Machine, kind: type[Event]) -> bool:
    """Whether some transition on this command checks a page and has an effect."""
    return any(edge.effect and checked_by(edge) for edge in machine.edges if edge.trigger is kind)


def why_needed(machine: Machine, action: str, event: Event, body: dict[str, Any], actor: Actor) -> str | None:
    """Why this request is refused for having no token. None if it has one, or needs none."""
    if "token" in body:
        return None
    is_person = actor is not SYSTEM
    if is_person and body.get("context"):
        return _("A command with a context needs a token. Load the draft, and send its token.")
    if action != "send":
        return None
    if is_person and is_paying_submit(machine, type(event)):
        return _("This command needs the token of the answers that were shown. Load the draft, and send its token.")
    if "request_id" not in body:
        return _("A command with an effect needs a token or a request id, so that a repeat does not run it twice.")
    return None


@contextmanager
def missing(reason: str) -> Iterator[str]:
    """Give a token that is never current. A service then replays a retry as usual, and refuses any other request."""
    try:
        yield NEVER_CURRENT
    except Refused as refusal:
        if refusal.code == "conflict" and refusal.snapshot:
            raise Refused("conflict", reason, snapshot=refusal.snapshot) from None
        raise
