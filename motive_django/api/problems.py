"""Exceptions as RFC 9457 problems."""

from http.client import responses
from typing import Any
from uuid import uuid4

from django.core.exceptions import BadRequest, PermissionDenied, RequestDataTooBig, SuspiciousOperation
from django.http import Http404, UnreadablePostError
from django.utils.translation import gettext
from rest_framework import exceptions

from motive_django.chart.errors import CODES, Refused, by_field, printable
from motive_django.services.step.reporting import log

CONTENT_TYPE = "application/problem+json"
FOREIGN: dict[type[Exception], str] = {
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


def of(error: Exception, *, conditional: bool) -> dict[str, Any]:
    """`conditional` says that a conflict means a failed If-Match or If-None-Match."""
    code = next((code for kind, code in FOREIGN.items() if isinstance(error, kind)), None)
    if isinstance(error, exceptions.APIException):
        status = CODES[code][0] if code else error.status_code
        plain = isinstance(error.detail, str)
        detail, errors = (error.detail, {}) if plain else (error.default_detail, by_field(error.detail))
        return _problem(status, code or error.default_code.replace("_", "-"), str(detail), errors)
    refusal = error if isinstance(error, Refused) else Refused(code or "internal-error")
    status = 412 if conditional and refusal.code == "conflict" else refusal.status
    errors = {path: [gettext(text) for text in texts] for path, texts in refusal.errors.items()}
    problem = _problem(status, printable(refusal.code), gettext(printable(refusal.detail)), errors)
    if status >= 500:
        reference = problem["reference"] = uuid4().hex
        problem["detail"] += f" ({reference})"
        fields = {"kind": refusal.code, "reference": reference}
        log.error("%s, reference %s", refusal.code, reference, exc_info=error, extra={"motive": fields})
    return problem


def _problem(status: int, code: str, detail: str, errors: dict[str, list[str]]) -> dict[str, Any]:
    title = responses.get(status, "")
    return {"type": "about:blank", "title": title, "status": status, "code": code, "detail": detail, "errors": errors}
