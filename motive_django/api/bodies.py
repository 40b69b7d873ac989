"""Reading requests: a bounded JSON body of a known shape, and the headers that stand in for its fields."""

import json
from typing import Any, cast

from django.utils.http import parse_etags
from django.utils.translation import gettext as _
from rest_framework.parsers import BaseParser
from rest_framework.request import Request

from motive_django.chart import codec
from motive_django.chart.compiler.machine import Machine
from motive_django.chart.definition.actors import SYSTEM, Actor
from motive_django.chart.definition.values import Command, Event
from motive_django.chart.errors import Refused, suggest
from motive_django.conf import get_settings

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
BODY_FACTOR = 8  # times MAX_BYTES: room for a context and its base, from a client that escapes non-ASCII
ENVELOPE = 4096  # bytes for the fields of a body that are not stored as content


class Parser(BaseParser):
    """A parser, so that the limits also hold when the CSRF check or a permission is the first to read the body."""

    media_type = "*/*"  # the wrong type is refused here, with the name of the right one

    def parse(self, stream: Any, media_type: str | None = None, parser_context: Any = None) -> dict[str, Any]:
        most = get_settings().MAX_BYTES
        raw = stream.read(BODY_FACTOR * most + 1)
        if not raw:
            return {}
        _require_json(media_type)
        if len(raw) > most and (len(raw) > BODY_FACTOR * most or _cannot_fit(raw, most)):
            raise Refused("too-large", errors=_("The body holds more than the limit of %d bytes.") % most)
        try:
            body = codec.parse(raw)
        except ValueError as error:
            place = f" ({error.lineno}:{error.colno})" if isinstance(error, json.JSONDecodeError) else ""
            raise Refused("malformed", errors=_("The body is not valid JSON.") + place) from error
        if not isinstance(body, dict):
            raise Refused("malformed", errors=_("The body must be a JSON object."))
        return body


def read(request: Request, *allowed: str) -> dict[str, Any]:
    """The body's fields, without the null ones, and with `token` and `request_id` taken from headers."""
    body = {}
    for name, value in _body(request).items():
        if name not in allowed:
            raise Refused("malformed", errors={name[:100]: f"There is no such field.{suggest(name, allowed)}"})
        if type(value) in SHAPES[name][0]:
            body[name] = value
        elif value is not None:
            raise Refused("malformed", errors={name: f"This must be {SHAPES[name][1]}."})
    for name, value in (("token", if_match(request)), ("request_id", request.META.get("HTTP_IDEMPOTENCY_KEY"))):
        if value is not None and name in allowed and body.setdefault(name, value.strip('"')) != value.strip('"'):
            raise Refused("malformed", errors={name: "The header and the body disagree."})
    return body


def is_star(request: Request, header: str) -> bool:
    """Whether If-Match or If-None-Match is `*`, which asks only whether the instance exists."""
    return request.headers.get(header, "").strip() == "*"


def if_match(request: Request) -> str | None:
    """Weak tags count too: a proxy that compresses an answer weakens its ETag."""
    header: str = request.META.get("HTTP_IF_MATCH", "").strip()
    if header in ("", "*"):
        return None
    tags = parse_etags(header) or [header]
    if len(tags) > 1:
        raise Refused("malformed", errors={"token": "If-Match takes one tag."})
    return tags[0].removeprefix("W/")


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
    return codec.build(machine.events[name], codec.dump(body.pop("data", {}), get_settings().MAX_BYTES))


def number(request: Request, name: str) -> int | None:
    text = request.query_params.get(name)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise Refused("malformed", errors={name: "Use the link in `next`."})
    return None if text is None else int(text)


def _body(request: Request) -> dict[str, Any]:
    if request.META.get("CONTENT_LENGTH"):
        # A form that a middleware has read reaches no parser, and must not pass for an empty body.
        if request.META["CONTENT_LENGTH"] != "0":
            _require_json(request.content_type)
        return cast("dict[str, Any]", request.data)
    # DRF takes a body of unknown length for none. Under ASGI it is there; under WSGI Django cannot read it.
    body = Parser().parse(request._request, request.content_type)
    if not body and "HTTP_TRANSFER_ENCODING" in request.META:
        raise Refused("malformed", errors=_("Send the body with a Content-Length."))
    return body


def _cannot_fit(raw: bytes, most: int) -> bool:
    """Whether the body is too large even with no spaces or escapes. Parsing takes far more time and memory."""
    escapes = raw.count(b"\\u") - raw.count(b"\\\\u")
    least = len(raw.translate(None, b" \t\r\n")) - 5 * escapes
    parts = 2 if b'"context"' in raw and (b'"base"' in raw or b'"data"' in raw) else 1
    return least > parts * most + ENVELOPE


def _require_json(media_type: str | None) -> None:
    # A form on another site can post text that is valid JSON, but not under these types.
    if (media_type or "").partition(";")[0].strip().lower() not in ("application/json", "application/merge-patch+json"):
        raise Refused("malformed", errors=_("Send the body as application/json."))
