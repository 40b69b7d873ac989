"""Helpers that the views of the examples share."""

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import Http404
from pydantic import ValidationError

from motive_django import Refused, services


def load_or_404(request, chart, id):
    try:
        return services.load(chart, id, actor=request.user)
    except Refused as refusal:
        if refusal.code in ("not-found", "malformed"):
            raise Http404 from refusal
        raise


def fire(request, chart, id, commands, service=services.advance):
    """Fire the command that a form's button names. The page's request id makes a double click a replay."""
    posted = request.POST
    command = next((command for command in commands if command.__name__ == posted.get("command")), None)
    if command is None:
        raise BadRequest("There is no such command.")
    try:
        event = command(**{name: posted.get(name, "").strip() for name in command.model_fields})
        service(chart, id, event, actor=request.user, request_id=posted.get("request_id"))
    except ValidationError as invalid:
        for error in invalid.errors():
            messages.error(request, f"{error['loc'][0]}: {error['msg']}")
    except Refused as refusal:
        messages.error(request, " ".join(text for texts in refusal.errors.values() for text in texts) or refusal.detail)
