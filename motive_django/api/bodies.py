"""Reads and checks a request: its JSON body, the headers that can replace the body's fields, and its cursor."""

import json
from typing import Any, cast

from django.http import UnreadablePostError
from django.utils.http import parse_etags
from django.utils.translation import gettext as _
from rest_framework.parsers import BaseParser
from rest_framework.request import Request

from motive_django.chart import codec
from motive_django.chart.compiler import Machine
from motive_django.chart.definition import SYSTEM, Actor, Command, Event
from motive_django.chart.errors import Refused, suggest
from motive_django.conf import get_settings

FIELD_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "id": ((str, int), "text or a whole number"),
    "context": ((dict,), "an object"),
    "base": ((dict,), "an object"),
    "data": ((dict,), "an object"),
    "state": ((str, list), "a state's name, or a list of them"),
    "event": ((str,), "text"),
    "token": ((str,), "text"),
    "request_id": ((str,), "text"),
}
BODY_FACTOR = 8  # A body may be this many times MAX_BYTES: a context and its base, with non-ASCII text escaped.
OVERHEAD_BYTES = 4096  # The room for the fields of a body that are not stored as content.


class Parser(BaseParser):
    """Parses JSON up to a size limit. As a DRF parser, it also applies when the CSRF check or a permission reads."""

    media_type = "*/*"  # `parse` refuses a wrong type itself, so that the error can name the right one.

    def parse(self, stream: Any, media_type: str | None = None, parser_context: Any = None) -> dict[str, Any]:
        limit = get_settings().MAX_BYTES
        try:
            raw = stream.read(BODY_FACTOR * limit + 1)
        except UnreadablePostError as error:  # The CSRF check ignores this error, and the body would then seem empty.
            raise Refused("malformed", errors=_("The body did not arrive in full. Send it again.")) from error
        if not raw:
            return {}
        _require_json(media_type)
        if len(raw) > limit and (len(raw) > BODY_FACTOR * limit or _cannot_fit(raw, limit)):
            raise Refused("too-large", errors=_("The body holds more than the limit of %d bytes.") % limit)
        try:
            body = codec.parse(raw)
        except ValueError as error:
            position = f" ({error.lineno}:{error.colno})" if isinstance(error, json.JSONDecodeError) else ""
            raise Refused("malformed", errors=_("The body is not valid JSON.") + position) from error
        if not isinstance(body, dict):
            raise Refused("malformed", errors=_("The body must be a JSON object."))
        return body


def read(request: Request, *allowed: str) -> dict[str, Any]:
    """The body's fields, without the null ones, and with `token` and `request_id` taken from headers."""
    body = {}
    for name, value in _parsed_body(request).items():
        if name not in allowed:
            raise Refused("malformed", errors={name[:100]: f"There is no such field.{suggest(name, allowed)}"})
        if type(value) in FIELD_TYPES[name][0]:
            body[name] = value
        elif value is not None:
            raise Refused("malformed", errors={name: f"This must be {FIELD_TYPES[name][1]}."})
    for name, value in (("token", _if_match(request)), ("request_id", request.META.get("HTTP_IDEMPOTENCY_KEY"))):
        if value is not None and name in allowed and body.setdefault(name, value.strip('"')) != value.strip('"'):
            raise Refused("malformed", errors={name: "The header and the body give different values. Send only one."})
    return body


def is_star(request: Request, header: str) -> bool:
    """Whether If-Match or If-None-Match is `*`, which asks only whether the instance exists."""
    return request.headers.get(header, "").strip() == "*"


def _if_match(request: Request) -> str | None:
    """The token in If-Match. A weak tag is accepted, because a proxy that compresses a response weakens its ETag."""
    header: str = request.META.get("HTTP_IF_MATCH", "").strip()
    if header in ("", "*"):
        return None
    tags = parse_etags(header) or [header]
    if len(tags) > 1:
        raise Refused("malformed", errors={"token": "If-Match takes one tag."})
    return tags[0].removeprefix("W/")


def pop_event(machine: Machine, body: dict[str, Any], actor: Actor) -> Event:
    """Remove `event` and `data` from the body, and build the event that they describe."""
    if "event" not in body:
        raise Refused("malformed", errors={"event": "This is required."})
    name = body.pop("event")
    if name not in machine.events:
        commands = [known for known, kind in machine.events.items() if issubclass(kind, Command)]
        raise Refused("unknown-event", errors={"event": f"There is no such command.{suggest(name, commands)}"})
    if actor is not SYSTEM and not issubclass(machine.events[name], Command):
        # This comes before validation, whose errors would reveal the event's fields.
        raise Refused("forbidden", _("Only the server can send this event. Send one of the chart's commands."))
    return codec.build(machine.events[name], codec.dump(body.pop("data", {}), get_settings().MAX_BYTES))


def cursor(request: Request) -> int | None:
    text = request.query_params.get("cursor")
    if text is not None and not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise Refused("malformed", errors={"cursor": "This is not a valid cursor. Use the link in `next`."})
    return None if text is None else int(text)


def _parsed_body(request: Request) -> dict[str, Any]:
    if request.META.get("CONTENT_LENGTH"):
        # DRF does not parse a form that a middleware has already read, so it would look like an empty body.
        if request.META["CONTENT_LENGTH"] != "0":
            _require_json(request.content_type)
        return cast("dict[str, Any]", request.data)
    # DRF treats a body of unknown length as empty. `request.read()` gives it under ASGI, and nothing under WSGI.
    body = Parser().parse(request, request.content_type)
    if not body and "HTTP_TRANSFER_ENCODING" in request.META:
        raise Refused("malformed", errors=_("Send the body with a Content-Length."))
    return body


def _cannot_fit(raw: bytes, limit: int) -> bool:
    """Whether the body is too large even with no spaces or escapes. This is far cheaper than parsing it."""
    escapes = raw.count(b"\\u") - raw.count(b"\\\\u")
    smallest_size = len(raw.translate(None, b" \t\r\n")) - 5 * escapes
    parts = 2 if b'"context"' in raw and (b'"base"' in raw or b'"data"' in raw) else 1
    return smallest_size > parts * limit + OVERHEAD_BYTES


def _require_json(media_type: str | None) -> None:
    # A form on another site can post text that is valid JSON, but not under these types.
    if (media_type or "").partition(";")[0].strip().lower() not in ("application/json", "application/merge-patch+json"):
        raise Refused("malformed", errors=_("Send the body as application/json."))
