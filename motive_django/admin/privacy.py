"""What of stored data one operator may see."""

import json
import re
from typing import Any

from django.utils.translation import gettext_lazy as _
from pydantic import ValidationError

from motive_django.chart import registry
from motive_django.chart.errors import ChartError
from motive_django.models import Failure
from motive_django.services.ops.common import permission
from motive_django.stores import snapshot_store

HIDDEN = _("(hidden)")
FRAME = re.compile(r'^  File "[^"\n]+", line \d+, in \S+$', re.MULTILINE)


class Visibility:
    """Payloads, receipts and exceptions can quote any field, so one hidden field hides them all."""

    def __init__(self, user: Any, chart: str, version: int = 0) -> None:
        machine = registry.find(chart)
        # Of a chart or a version that this process does not have, it cannot tell what is hidden.
        known = machine if machine and version <= machine.version else None
        self.clear = bool(known and not known.hidden) or user.has_perm(permission("view_hidden"))
        # Not all that is unhidden: an older version may have had a hidden field under another name.
        self._public = known.context.model_fields.keys() - known.hidden if known else set()

    def shows(self, field: str) -> bool:
        return self.clear or field in self._public

    def value(self, field: str, value: object) -> str:
        return json.dumps(value, ensure_ascii=False) if self.shows(field) else str(HIDDEN)

    def text(self, text: str | None) -> str:
        return "" if text in (None, "", "{}") else str(text if self.clear else HIDDEN)

    def cause(self, error: BaseException) -> str:
        """Why a snapshot is unreadable. The names of states and fields are no secret."""
        if isinstance(error, ValidationError) and not self.clear:
            found = [(str(one["loc"][0]) if one["loc"] else "", one["type"]) for one in error.errors()]
            return "\n".join(f"{field}: {problem}" for field, problem in found)
        return str(error) if isinstance(error, ChartError) else f"{type(error).__name__}: {self.text(str(error))}"

    def detail(self, failure: Failure) -> str:
        """An exception is cut down to its class."""
        if self.clear or not failure.trace:
            return failure.detail
        return f"{re.split(r'[^A-Za-z0-9_.]', failure.detail)[0]} {HIDDEN}"

    def record(self, failure: Failure) -> dict[str, Any]:
        return {
            "row": failure,
            "detail": self.detail(failure),
            "trace": failure.trace if self.clear else "\n".join(FRAME.findall(failure.trace)),
            "content": self.text(failure.content and unsealed(failure.content)),
        }


def unsealed(sealed: str) -> str:
    try:
        return snapshot_store().unseal(sealed)
    except ValueError:
        return sealed


def fields_of(text: str) -> dict[str, Any] | None:
    """A stored context's fields, unless it is no JSON object."""
    try:
        found = json.loads(text)
        json.dumps(found, ensure_ascii=False).encode()  # a lone surrogate could not be sent
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None
