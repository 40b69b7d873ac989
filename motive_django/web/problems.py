"""A refusal, or any other exception, as a problem in the form of RFC 9457."""

from http.client import responses as status_titles
from typing import Any
from uuid import uuid4

from django.core.exceptions import BadRequest, PermissionDenied, RequestDataTooBig, SuspiciousOperation
from django.core.signals import got_request_exception
from django.http import Http404, HttpRequest, UnreadablePostError
from django.utils.translation import gettext as _
from rest_framework import exceptions

from motive_django.chart.errors import CODES, Refused, by_field, printable
from motive_django.services.step.reporting import log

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


def problem_of(error: Exception, *, conditional: bool = False) -> dict[str, Any]:
    """An exception as JSON. With `conditional`, a conflict is a failed If-Match or If-None-Match, and gets 412."""
    code = next((code for kind, code in EXCEPTION_CODES.items() if isinstance(error, kind)), None)
    if isinstance(error, exceptions.APIException):
        status = CODES[code][0] if code else error.status_code
        code = code or error.default_code.replace("_", "-")
        if isinstance(error.detail, str):
            return _problem_body(status, code, str(error.detail), {})
        return _problem_body(status, code, str(error.default_detail), by_field(error.detail))
    refusal = error if isinstance(error, Refused) else Refused(code or "internal-error")
    status = 412 if conditional and refusal.code == "conflict" else refusal.status
    errors = {path: [_(text) for text in texts] for path, texts in refusal.errors.items()}
    body = _problem_body(status, printable(refusal.code), _(printable(refusal.detail)), errors)
    if status >= 500:
        reference = body["reference"] = uuid4().hex
        body["detail"] += " " + _("If you contact support, quote the reference %s.") % reference
        fields = {"kind": refusal.code, "reference": reference}
        log.error("%s, reference %s", refusal.code, reference, exc_info=error, extra={"motive": fields})
    return body


def report_if_bug(error: Exception, request: HttpRequest) -> None:
    """Tell Django, as a view that raised would. Error trackers listen for that, and the test client raises it."""
    if isinstance(error, Refused) and error.code == "internal-error":
        try:
            raise error.__cause__ or error
        except Exception:
            got_request_exception.send(sender=None, request=request)


def _problem_body(status: int, code: str, detail: str, errors: dict[str, list[str]]) -> dict[str, Any]:
    title = status_titles.get(status, "")
    return {"type": "about:blank", "title": title, "status": status, "code": code, "detail": detail, "errors": errors}
