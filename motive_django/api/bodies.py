"""Reading requests: a bounded JSON body of a known shape, and the headers that stand in for its fields."""

import json
from typing import Any

from django.utils.http import parse_etags
from rest_framework.request import Request

from motive_django.chart import codec
from motive_django.chart.actors import SYSTEM, Actor
from motive_django.chart.errors import Refused, suggest
from motive_django.chart.machine import Machine
from motive_django.chart.values import Command, Event
from motive_django.conf import config

SHAPES: dict[str, tuple[tuple[type, ...], str]] = {
    "id": ((str, int), "text or a whole number"),
    "context": ((dict,), "an object"),
    "base": ((dict,), "an object"),
    "data": ((dict,), "an object"),
    "state": ((str, list), "a state's name, or a list of them"),
    "event": ((str,), "text"),
    "token": ((str,), "text"),
    "request_id": ((str,), "text"),
}
BODY_FACTOR = 4  # times MAX_BYTES: room for a context and its base, or for a client that escapes non-ASCII


def read(request: Request, *allowed: str) -> dict[str, Any]:
    """The body's fields, without the null ones, and with `token` and `request_id` taken from headers."""
    body = {name: value for name, value in _parse(request).items() if value is not None}
    for name, value in body.items():
        if name not in allowed:
            raise Refused("malformed", errors={name[:100]: f"There is no such field.{suggest(name, allowed)}"})
        if type(value) not in SHAPES[name][0]:
            raise Refused("malformed", errors={name: f"This must be {SHAPES[name][1]}."})
    for name, value in (("token", if_match(request)), ("request_id", request.META.get("HTTP_IDEMPOTENCY_KEY"))):
        if value is not None and name in allowed and body.setdefault(name, value.strip('"')) != value.strip('"'):
            raise Refused("malformed", errors={name: "The header and the body disagree."})
    return body


def if_match(request: Request) -> str | None:
    """Weak tags count too: a proxy that compresses an answer weakens its ETag."""
    header: str = request.META.get("HTTP_IF_MATCH", "").strip()
    tags = parse_etags(header) or [header]
    if len(tags) > 1:
        raise Refused("malformed", errors={"token": "If-Match takes one tag."})
    return None if tags[0] in ("", "*") else tags[0].removeprefix("W/")


def event_of(machine: Machine, body: dict[str, Any], actor: Actor) -> Event:
    """Takes `event` and `data` out of the body."""
    if "event" not in body:
        raise Refused("malformed", errors={"event": "This is required."})
    name = body.pop("event")
    if name not in machine.events:
        commands = [known for known, kind in machine.events.items() if issubclass(kind, Command)]
        raise Refused("unknown-event", errors={"event": f"There is no such command.{suggest(name, commands)}"})
    if actor is not SYSTEM and not issubclass(machine.events[name], Command):
        raise Refused("forbidden")  # before validation, whose errors would describe the payload
    return codec.build(machine.events[name], codec.dump(body.pop("data", {}), config().MAX_BYTES))


def number(request: Request, name: str) -> int | None:
    text = request.query_params.get(name)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise Refused("malformed", errors={name: "Use the link in `next`."})
    return None if text is None else int(text)


def _parse(request: Request) -> dict[str, Any]:
    limit = BODY_FACTOR * config().MAX_BYTES
    raw = request._request.read(limit + 1)
    if len(raw) > limit:
        raise Refused("too-large", errors=f"The body is over {limit:,} bytes.")
    if not raw:
        return {}
    # A form on another site can post text that is valid JSON, but not under this type.
    if request._request.content_type not in ("application/json", "application/merge-patch+json"):
        raise Refused("malformed", errors="Send the body as application/json.")
    try:
        body = json.loads(raw)
    except RecursionError as error:
        raise Refused("too-large", errors=f"The body is nested over {codec.MAX_DEPTH} deep.") from error
    except ValueError as error:
        place = f" at line {error.lineno}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
        raise Refused("malformed", errors=f"The body is not valid JSON{place}.") from error
    if not isinstance(body, dict):
        raise Refused("malformed", errors="The body must be a JSON object.")
    return body
