"""The bodies of responses: snapshots, history entries, and errors as RFC 9457 problems.

Hidden fields, receipts and the data of trusted events are never included.
"""

from http.client import responses as status_titles
from typing import Any
from uuid import uuid4

from django.core.exceptions import BadRequest, PermissionDenied, RequestDataTooBig, SuspiciousOperation
from django.http import Http404, UnreadablePostError
from django.utils.translation import gettext
from rest_framework import exceptions

from motive_django.chart.codec import for_browser, may_round
from motive_django.chart.compiler import Machine
from motive_django.chart.definition import Actor, Snapshot
from motive_django.chart.errors import CODES, Refused, by_field, printable
from motive_django.services import reading
from motive_django.services.step import locking
from motive_django.services.step.reporting import log

PROBLEM_CONTENT_TYPE = "application/problem+json"
EXCEPTION_CODES: dict[type[Exception], str] = {
    exceptions.NotAuthenticated: "unauthenticated",
    exceptions.AuthenticationFailed: "unauthenticated",
    exceptions.PermissionDenied: "forbidden",
    PermissionDenied: "forbidden",
    exceptions.NotFound: "not-found",
    Http404: "not-found",
    exceptions.ParseError: "malformed",
    exceptions.UnsupportedMediaType: "malformed",
    exceptions.ValidationError: "malformed",
    RequestDataTooBig: "too-large",
    SuspiciousOperation: "malformed",
    BadRequest: "malformed",
    UnreadablePostError: "malformed",
}


def snapshot(machine: Machine, found: Snapshot[Any], actor: Actor | None = None) -> dict[str, Any]:
    """A snapshot as JSON. If an actor is given, it also lists that actor's `commands`."""
    # round_trip leaves out computed fields, which could reveal hidden ones.
    context = found.context.model_dump(mode="json", by_alias=False, round_trip=True)
    for name in machine.hidden:  # A context's own serializer could ignore pydantic's `exclude`.
        context.pop(name, None)
    body = {
        "chart": found.chart,
        "version": found.version,
        "id": found.id,
        "ref": found.ref,
        "owner": found.owner.key,
        "state": list(found.state),
        "context": for_browser(context) if may_round(context) else context,
        "position": found.position,
        "token": found.token,
        "done": found.done,
        "replayed": found.replayed,
    }
    if actor:
        body["commands"] = [
            {**vars(option), "reason": option.reason and gettext(printable(option.reason))}
            for option in locking.commands_of(machine.chart, found, actor)
        ]
    return body


def history_entry(machine: Machine, step: reading.Entry, actor: Actor) -> dict[str, Any]:
    data = {name: value for name, value in step.payload.items() if name not in machine.hidden}
    # An action can copy a command's data into a hidden field of any name, so only its sender may read it.
    is_private = step.trusted or (machine.hidden and step.actor != actor)
    return {
        "position": step.position,
        "event": step.event,
        "data": None if is_private else for_browser(data),
        "actor": step.actor.key,
        "request_id": step.request_id if step.actor == actor else None,
        "from_state": list(step.from_state),
        "to_state": list(step.to_state),
        "at": step.at.isoformat(),
    }


def problem(error: Exception, *, conditional: bool = False) -> dict[str, Any]:
    """An exception as JSON. With `conditional`, a conflict is a failed If-Match or If-None-Match, and gets 412."""
    code = next((code for kind, code in EXCEPTION_CODES.items() if isinstance(error, kind)), None)
    if isinstance(error, exceptions.APIException):
        status = CODES[code][0] if code else error.status_code
        is_text = isinstance(error.detail, str)
        detail, errors = (error.detail, {}) if is_text else (error.default_detail, by_field(error.detail))
        return _problem_body(status, code or error.default_code.replace("_", "-"), str(detail), errors)
    refusal = error if isinstance(error, Refused) else Refused(code or "internal-error")
    status = 412 if conditional and refusal.code == "conflict" else refusal.status
    errors = {path: [gettext(text) for text in texts] for path, texts in refusal.errors.items()}
    body = _problem_body(status, printable(refusal.code), gettext(printable(refusal.detail)), errors)
    if status >= 500:
        reference = body["reference"] = uuid4().hex
        body["detail"] += f" ({reference})"
        fields = {"kind": refusal.code, "reference": reference}
        log.error("%s, reference %s", refusal.code, reference, exc_info=error, extra={"motive": fields})
    return body


def _problem_body(status: int, code: str, detail: str, errors: dict[str, list[str]]) -> dict[str, Any]:
    title = status_titles.get(status, "")
    return {"type": "about:blank", "title": title, "status": status, "code": code, "detail": detail, "errors": errors}
