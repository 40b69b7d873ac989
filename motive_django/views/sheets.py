"""Between a page's stored input and the HTML of its form."""

from collections.abc import Iterator, Mapping
from typing import Any

from django import forms
from django.core.files.uploadedfile import UploadedFile
from django.http import HttpRequest
from django.template.defaultfilters import yesno
from django.utils.choices import flatten_choices
from django.utils.datastructures import MultiValueDict

from motive_django.chart.compiler.machine import Machine
from motive_django.chart.compiler.nodes import Node
from motive_django.chart.definition.files import file_fields
from motive_django.chart.definition.step import Step
from motive_django.forms.pages import Page, as_posted, takes_several, uploads


def pages_of(node: Node) -> list[Page]:
    """A state shows the Django forms that its own transitions validate."""
    found = (condition.fn for edge in node.edges for condition in edge.conditions)
    return list(dict.fromkeys(fn for fn in found if isinstance(fn, Page) and issubclass(fn.form, forms.BaseForm)))


def route(machine: Machine, step: Step) -> Iterator[Node]:
    """The states that a person goes through: those with pages that apply, and their open siblings."""
    parents = {node.parent for node in machine.ordered if node.ancestors and pages_of(node)}
    for node in machine.ordered:
        closed = node.kind in ("final", "history") or node.declared.committed or node.bit & machine.effect_targets
        if node.ancestors and node.parent in parents and not closed:
            pages = pages_of(node)
            if not pages or step.is_in(node.name) or any(page.applies(step) for page in pages):
                yield node


class Sheet:
    """One page, ready for a template. Its inputs are named FIELD-NAME, which is their place in the context."""

    def __init__(self, page: Page, step: Step, typed: Mapping[str, Any] | None = None) -> None:
        self.field, self.context = page.field, step.context
        self.form = form = page.blank(step, prefix=page.field, use_required_attribute=False)
        self.stored = page.input(step)
        self.prefilled = {name for name, field in form.fields.items() if form.get_initial_for_field(field, name)}
        data = as_posted(form, {**self.stored, **(typed or {})})
        # Shown as initial values, since a bound form would scold a person who has not finished.
        form.initial = dict(form.initial)
        for bound in form:
            widget = bound.field.widget
            if bound.name in uploads(form):
                limits = file_fields(step.context.__class__)[bound.name]
                widget.attrs["accept"] = ",".join(f".{ending}" for ending in limits.extensions) or False
                widget.attrs["multiple"] = limits.max_count > 1
            elif not bound.field.disabled and any(self._owner(name) == bound.name for name in data):
                value = widget.value_from_datadict(data, MultiValueDict(), bound.html_name)
                form.initial[bound.name] = bound.field.bound_data(value, None)

    def rows(self, errors: Mapping[str, list[str]]) -> Iterator[dict[str, Any]]:
        for bound in self.form:
            path = f"{self.field}.{bound.name}"
            attrs = bound.field.widget.attrs
            attrs["aria-describedby"] = f"{bound.auto_id}_helptext {bound.auto_id}_errors"
            attrs["aria-invalid"] = "true" if path in errors else False
            files = getattr(self.context, bound.name) if bound.name in uploads(self.form) else ()
            yield {"field": bound, "path": path, "errors": errors.get(path, ()), "files": files}

    def answers(self) -> Iterator[dict[str, Any]]:
        """What was given, in words."""
        for bound in self.form.visible_fields():
            if bound.name in uploads(self.form):
                yield {"label": bound.label, "files": getattr(self.context, bound.name)}
            else:
                yield {"label": bound.label, "text": _in_words(bound.field, bound.value())}

    def changes(self, request: HttpRequest, seen: Mapping[str, Any]) -> dict[str, Any]:
        """The posted values that differ from those that the page was shown with."""
        found = {}
        # A box that is not ticked posts nothing.
        for html_name in {*request.POST, *map(self.form.add_prefix, self.form.fields)}:
            owner = self._owner(html_name)
            if owner is None or owner in uploads(self.form) or self.form.fields[owner].disabled:
                continue
            field, name = self.form.fields[owner], html_name.removeprefix(f"{self.field}-")
            texts = [text.replace("\r\n", "\n") for text in request.POST.getlist(html_name)]
            value = texts if takes_several(field) else "".join(texts[-1:])
            # A blank that was never filled in is no change, unless it replaces the form's initial value.
            if value != seen[name] if name in seen else value or owner in self.prefilled:
                found[name] = value
        return found

    def uploaded(self, request: HttpRequest) -> Iterator[tuple[str, "UploadedFile[Any]"]]:
        for name in uploads(self.form):
            for file in request.FILES.getlist(self.form.add_prefix(name)):
                yield name, file

    def _owner(self, html_name: str) -> str | None:
        """The form's field that an input belongs to. A widget of several inputs adds a suffix to each."""
        name = html_name.removeprefix(f"{self.field}-") if html_name.startswith(f"{self.field}-") else ""
        return next((known for known in (name, name.rpartition("_")[0]) if known in self.form.fields), None)


def _in_words(field: forms.Field, value: Any) -> str:
    if isinstance(field, forms.BooleanField):
        return str(yesno(value if isinstance(field, forms.NullBooleanField) else bool(value)))
    items = [str(item) for item in (value if isinstance(value, list | tuple) else [value]) if item not in (None, "")]
    choices: Iterator[tuple[Any, Any]] = flatten_choices(getattr(field, "choices", ()) if items else ())
    words = {str(key): str(text) for key, text in choices}
    return ", ".join(words.get(item, item) for item in items)
