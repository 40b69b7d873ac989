"""What a page was drawn from, which it posts back. Forging it gains nothing that autosave would not allow."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from django.http import HttpRequest

from motive_django.chart import codec
from motive_django.chart.definition.snapshot import Snapshot
from motive_django.chart.errors import Refused
from motive_django.views.sheets import Sheet

Edits = dict[str, dict[str, Any]]  # by the context's field, then by the form's


class Shown(NamedTuple):
    states: list[str]
    base: Edits | None  # the input in its forms, if it had any
    content: str  # a hash of the other fields; without hidden ones, or it would confirm a guess at them
    nonce: str

    @staticmethod
    def inputs(
        snapshot: Snapshot[Any], states: list[str], visible: Mapping[str, Any], sheets: list[Sheet]
    ) -> dict[str, str]:
        base = {sheet.field: sheet.stored for sheet in sheets}
        content = _hash(visible, base)
        return {"ref": snapshot.ref, "states": ",".join(states), "base": codec.dump(base or None), "content": content}

    @classmethod
    def posted(cls, request: HttpRequest, snapshot: Snapshot[Any]) -> "Shown":
        post = request.POST
        try:
            base = json.loads(post.get("base", ""))
        except (ValueError, RecursionError) as error:
            raise Refused("malformed") from error
        if not (base is None or (isinstance(base, dict) and all(isinstance(value, dict) for value in base.values()))):
            raise Refused("malformed")
        if post.get("ref") != snapshot.ref:  # the id is now another draft's
            raise Refused("conflict")
        return cls(post.get("states", "").split(","), base, post.get("content", ""), post.get("nonce", ""))

    def edits(self, request: HttpRequest, sheets: list[Sheet]) -> Edits:
        found = {sheet.field: sheet.changes(request, self._seen(sheet.field)) for sheet in sheets}
        return {field: values for field, values in found.items() if values}

    def base_of(self, edits: Edits) -> Edits:
        return {field: {name: v for name, v in self._seen(field).items() if name in edits[field]} for field in edits}

    def holds(self, visible: Mapping[str, Any], edits: Edits) -> bool:
        """Whether this is what the page showed, with no changes but its own."""
        base = self.base or {}
        own = all(visible.get(field, {}) == seen | edits.get(field, {}) for field, seen in base.items())
        return own and self.content == _hash(visible, base)

    def _seen(self, field: str) -> dict[str, Any]:
        return (self.base or {}).get(field, {})


def _hash(visible: Mapping[str, Any], base: Mapping[str, Any]) -> str:
    return codec.fingerprint({name: value for name, value in visible.items() if name not in base})
