"""The forms on a step's page: how stored input is shown in them, and how a post is read back."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from django import forms
from django.core.files.uploadedfile import UploadedFile
from django.http import HttpRequest
from django.template.defaultfilters import yesno
from django.utils.choices import flatten_choices
from django.utils.datastructures import MultiValueDict
from django.utils.translation import gettext as _

from motive_django.chart import codec
from motive_django.chart.compiler import Machine, Node
from motive_django.chart.definition import Snapshot, Step, file_fields
from motive_django.chart.errors import Refused
from motive_django.forms.pages import Page, as_post_data, is_multiple, upload_fields

Edits = dict[str, dict[str, Any]]  # Values by the name of the context's field, and then of the form's input.


def pages_of(node: Node) -> list[Page]:
    """A state shows the Django forms that its own transitions validate."""
    found = (condition.fn for edge in node.edges for condition in edge.conditions)
    return list(dict.fromkeys(fn for fn in found if isinstance(fn, Page) and issubclass(fn.form, forms.BaseForm)))


def progress_states(machine: Machine, step: Step) -> Iterator[Node]:
    """The states in the progress bar: those whose pages apply, and their siblings that come before submitting."""
    parents = {node.parent for node in machine.ordered if node.ancestors and pages_of(node)}
    for node in machine.ordered:
        is_excluded = node.kind in ("final", "history") or node.declared.committed or node.bit & machine.effect_targets
        if node.ancestors and node.parent in parents and not is_excluded:
            pages = pages_of(node)
            if not pages or step.is_in(node.name) or any(page.applies(step) for page in pages):
                yield node


class PageForm:
    """A page's Django form, ready for a template. The input FIELD-NAME holds `context[FIELD][NAME]`."""

    def __init__(self, page: Page, step: Step, unsaved: Mapping[str, Any] | None = None) -> None:
        self.field, self.context = page.field, step.context
        self.form = form = page.blank(step, prefix=page.field, use_required_attribute=False)
        self.stored = page.input(step)
        self.prefilled = {name for name, field in form.fields.items() if form.get_initial_for_field(field, name)}
        data = as_post_data(form, {**self.stored, **(unsaved or {})})
        # The input is shown as initial values, because a bound form would show errors for unfinished input.
        form.initial = dict(form.initial)
        for bound in form:
            widget = bound.field.widget
            if bound.name in upload_fields(form):
                limits = file_fields(step.context.__class__)[bound.name]
                widget.attrs["accept"] = ",".join(f".{ending}" for ending in limits.extensions) or False
                widget.attrs["multiple"] = limits.max_count > 1
            elif not bound.field.disabled and any(self._field_name(name) == bound.name for name in data):
                value = widget.value_from_datadict(data, MultiValueDict(), bound.html_name)
                form.initial[bound.name] = bound.field.bound_data(value, None)

    def rows(self, errors: Mapping[str, list[str]]) -> Iterator[dict[str, Any]]:
        for bound in self.form:
            path = f"{self.field}.{bound.name}"
            attrs = bound.field.widget.attrs
            attrs["aria-describedby"] = f"{bound.auto_id}_helptext {bound.auto_id}_errors"
            attrs["aria-invalid"] = "true" if path in errors else False
            files = getattr(self.context, bound.name) if bound.name in upload_fields(self.form) else ()
            yield {"field": bound, "path": path, "errors": errors.get(path, ()), "files": files}

    def answers(self) -> Iterator[dict[str, Any]]:
        """The label and the readable value of each field, for the summary."""
        for bound in self.form.visible_fields():
            if bound.name in upload_fields(self.form):
                yield {"label": bound.label, "files": getattr(self.context, bound.name)}
            else:
                yield {"label": bound.label, "text": _display_value(bound.field, bound.value())}

    def changes(self, request: HttpRequest, shown: Mapping[str, Any]) -> dict[str, Any]:
        """The posted values that differ from those that the page was shown with."""
        found = {}
        # A box that is not ticked posts nothing.
        for html_name in {*request.POST, *map(self.form.add_prefix, self.form.fields)}:
            field_name = self._field_name(html_name)
            if field_name is None or field_name in upload_fields(self.form) or self.form.fields[field_name].disabled:
                continue
            field, name = self.form.fields[field_name], html_name.removeprefix(f"{self.field}-")
            texts = [text.replace("\r\n", "\n") for text in request.POST.getlist(html_name)]
            value = texts if is_multiple(field) else "".join(texts[-1:])
            # An input that was left empty is not a change, unless the form gave it an initial value.
            if (value != shown[name]) if name in shown else (value or field_name in self.prefilled):
                found[name] = value
        return found

    def uploaded(self, request: HttpRequest) -> Iterator[tuple[str, "UploadedFile[Any]"]]:
        for name in upload_fields(self.form):
            for file in request.FILES.getlist(self.form.add_prefix(name)):
                yield name, file

    def _field_name(self, html_name: str) -> str | None:
        """The form's field that an input belongs to. A widget of several inputs adds a suffix to each."""
        name = html_name.removeprefix(f"{self.field}-") if html_name.startswith(f"{self.field}-") else ""
        return next((known for known in (name, name.rpartition("_")[0]) if known in self.form.fields), None)


def _display_value(field: forms.Field, value: Any) -> str:
    if isinstance(field, forms.BooleanField):
        return str(yesno(value if isinstance(field, forms.NullBooleanField) else bool(value)))
    items = [str(item) for item in (value if isinstance(value, list | tuple) else [value]) if item not in (None, "")]
    choices: Iterator[tuple[Any, Any]] = flatten_choices(getattr(field, "choices", ()) if items else ())
    words = {str(key): str(text) for key, text in choices}
    return ", ".join(words.get(item, item) for item in items)


class ShownPage(NamedTuple):
    """What a page showed, as its hidden inputs post it back. Forging it allows nothing that autosave does not."""

    states: list[str]
    base: Edits | None  # The input in the page's forms, or None if it had no form.
    content: str  # A hash of the other fields. Hidden ones are left out, or it could confirm a guess at them.
    nonce: str

    @staticmethod
    def hidden_inputs(
        snapshot: Snapshot[Any], states: list[str], visible: Mapping[str, Any], page_forms: list[PageForm]
    ) -> dict[str, str]:
        base = {form.field: form.stored for form in page_forms}
        content = _hash(visible, base)
        return {"ref": snapshot.ref, "states": ",".join(states), "base": codec.dump(base or None), "content": content}

    @classmethod
    def from_post(cls, request: HttpRequest, snapshot: Snapshot[Any]) -> "ShownPage":
        post = request.POST
        try:
            base = json.loads(post.get("base", ""))
            is_valid = base is None or (isinstance(base, dict) and all(isinstance(v, dict) for v in base.values()))
        except (ValueError, RecursionError):
            is_valid = False
        if not is_valid:
            raise Refused("malformed", _("The form did not arrive as expected. Reload the page and try again."))
        if post.get("ref") != snapshot.ref:
            raise Refused("conflict", _("That page was for an earlier draft. Check this one and try again."))
        return cls(post.get("states", "").split(","), base, post.get("content", ""), post.get("nonce", ""))

    def edits(self, request: HttpRequest, page_forms: list[PageForm]) -> Edits:
        found = {form.field: form.changes(request, self._input(form.field)) for form in page_forms}
        return {field: values for field, values in found.items() if values}

    def base_of(self, edits: Edits) -> Edits:
        return {field: {name: v for name, v in self._input(field).items() if name in edits[field]} for field in edits}

    def matches(self, visible: Mapping[str, Any], edits: Edits) -> bool:
        """Whether the context is still what the page showed, apart from the page's own edits."""
        base = self.base or {}
        same_input = all(visible.get(field, {}) == shown | edits.get(field, {}) for field, shown in base.items())
        return same_input and self.content == _hash(visible, base)

    def _input(self, field: str) -> dict[str, Any]:
        return (self.base or {}).get(field, {})


def _hash(visible: Mapping[str, Any], base: Mapping[str, Any]) -> str:
    return codec.fingerprint({name: value for name, value in visible.items() if name not in base})
