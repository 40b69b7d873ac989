"""A page's forms, ready for a template."""

from collections.abc import Iterator, Mapping
from secrets import token_hex
from typing import Any

from django import forms
from django.forms.formsets import DELETION_FIELD_NAME
from django.utils.translation import gettext as _

from motive_django.chart.definition import Step
from motive_django.chart.definition.pages import run_of
from motive_django.forms import Page
from motive_django.forms.binding import Binding, Part
from motive_django.forms.model_rows import lost_changes
from motive_django.forms.words import input_in_words, value_in_words
from motive_django.views import row_window

Errors = Mapping[str, list[str]]


class PageForm:
    """The input FIELD-NAME holds `context[FIELD][NAME]`, and FIELD-ROW-NAME holds `context[FIELD][ROW][NAME]`."""

    def __init__(
        self,
        page: Page,
        step: Step,
        label: str,
        shown: Mapping[str, Any] | None,
        errors: Errors,
        window: row_window.Window,
    ) -> None:
        self.page, self.step, self.label, self.errors, self.field = page, step, label, errors, page.field
        self.stored, self.new_row = page.input(step.context), f"row_{token_hex(6)}"
        self.binding = binding = page.bind(step, shown, extra_rows=True)
        self.starts = page.start_hashes(binding)
        self.unsaved = dict(self._unsaved()) if shown else {}
        self.hints = dict(self._hints()) if shown is None else {}
        self.locked = window.locked(binding)
        self.forms = [self._form(part, number) for number, part in enumerate(binding.parts, 1)]
        self.is_formset = page.is_formset  # a template would call the page
        self.own_errors = errors.get(page.field, ()) if page.is_formset else ()

    @property
    def media(self) -> Any:
        return (self.binding.parts[0].form if self.binding.formset is None else self.binding.formset).media

    @property
    def max_rows(self) -> int:
        return int(self.binding.formset.max_num)

    @property
    def empty_row(self) -> dict[str, Any]:
        """What the script copies to add a row."""
        form = self.binding.formset.empty_form
        ours = [bound.name for bound in form.hidden_fields() if isinstance(bound.field, forms.ModelChoiceField)]
        return self._form(Part(form, (self.field, "__prefix__"), {}, ours=ours if self.page.edits_rows else ()), 0)

    @property
    def new_values(self) -> list[tuple[Any, str]]:
        """The label and the new value of each field that has changed on its row since the page began."""
        return new_values_in_words(self.binding)

    @property
    def lost(self) -> list[tuple[Any, str]]:
        """The label and the input of each field that the person has changed on a row which is now deleted."""
        return [
            (part.form[name].label, input_in_words(part.form.fields[name], part.form[name].data))
            for part, names in lost_changes(self.binding).items()
            for name in names
        ]

    def _unsaved(self) -> Iterator[tuple[tuple[str, ...], tuple[Any, str]]]:
        """The field of each input, and in words what its model's row has."""
        for part in self.binding.parts:
            for name, field in part.form.fields.items():
                has_row = part.place(name) in self.starts and name in part.input
                yield (
                    (*part.path, name),
                    (field, _row_value_in_words(field, part.form[name].initial) if has_row else ""),
                )

    def _hints(self) -> Iterator[tuple[str, str]]:
        """Say how input is read, where the reader's own language or time zone would give it another meaning."""
        locales, own = self.page.locales(self.step), run_of(self.step).locale
        if locales.others or locales.latest not in (None, own):
            as_typed = {part.row: part for part in self.page.clean(self.step).binding.kept_parts}
            for part in (part for part in self.binding.parts if part.row in as_typed):
                part.form.full_clean()
                mine, theirs = part.form.cleaned_data, as_typed[part.row].form.cleaned_data
                for name in (name for name in theirs if name in part.form.fields and name not in part.uploads):
                    if part.is_typed(name) and _comparable(mine.get(name)) != _comparable(theirs[name]):
                        bound = as_typed[part.row].form[name]
                        words = _("This was typed in another language or time zone. It means: %s")
                        yield part.place(name), words % value_in_words(bound.field, theirs[name], bound.data)
                part.form.errors.clear()

    def _form(self, part: Part, number: int) -> dict[str, Any]:
        form = part.form
        typed = [b for b in form if b.name not in part.uploads and not b.field.disabled and part.is_typed(b.name)]
        for bound in typed:
            form.initial[bound.name] = bound.initial = bound.field.bound_data(bound.data, None)
        # It was made with the input, since its fields may depend on that. Bound, it would show errors too early.
        form.is_bound = form.use_required_attribute = False
        is_removable = bool(part.row) and not part.is_given
        left_out = [
            *part.ours,
            *([DELETION_FIELD_NAME] if is_removable and DELETION_FIELD_NAME not in part.input else ()),
        ]
        return {
            "key": part.row,
            "number": number,
            "path": part.place(),
            "is_removable": is_removable,
            "is_locked": part in self.locked,
            "keeps_defaults": self.page.keeps_defaults(part),
            "errors": self.errors.get(part.place(), ()),
            "rows": [self._field(part, bound) for bound in form if bound.name not in left_out],
        }

    def _field(self, part: Part, bound: Any) -> dict[str, Any]:
        path = part.place(bound.name)
        row = field_row(bound, path, self.errors) | {"hint": self.hints.get(path)}
        if bound.name in part.uploads:
            limits, attrs = self.binding.limits[bound.name], bound.field.widget.attrs
            attrs["accept"] = ",".join(f".{ending}" for ending in limits.extensions) or attrs.get("accept", False)
            attrs["multiple"] = limits.max_count > 1
            # Reading the input is what ticks a widget's "Clear" box.
            bound.field.widget.value_from_datadict(self.binding.data, {}, bound.html_name)
            row["files"] = self.binding.files(part, bound.name)
        return row


def field_row(bound: Any, path: str, errors: Errors) -> dict[str, Any]:
    """What `field.html` is given as `row`."""
    if not bound.is_hidden:
        attrs = bound.field.widget.attrs
        ids = [attrs.get("aria-describedby"), f"{bound.auto_id}_helptext {bound.auto_id}_errors"]
        attrs["aria-describedby"] = " ".join(filter(None, ids))
        attrs["aria-invalid"] = "true" if path in errors else False
    return {"field": bound, "path": path, "errors": errors.get(path, ())}


def places(binding: Binding, prefix: str = "") -> Iterator[tuple[str, str]]:
    """The label of each path that an error or a conflict can name."""
    yield binding.field, prefix
    for number, part in enumerate(binding.parts, 1):
        around = [prefix, _("Row %d") % number if part.row else ""]
        yield part.place(), ", ".join(filter(None, around))
        for bound in part.form:
            label = ", ".join(filter(None, [*around, str(bound.label)]))
            yield from ((part.place(name), label) for name in (bound.name, *part.inputs[bound.name]))


def new_values_in_words(binding: Binding) -> list[tuple[Any, str]]:
    return [
        (part.form[name].label, _row_value_in_words(part.form.fields[name], value))
        for part, values in binding.new_values.items()
        for name, value in values.items()
    ]


def _comparable(value: Any) -> Any:
    return list(value) if hasattr(value, "query") else value  # two querysets are never equal


def _row_value_in_words(field: Any, value: Any) -> str:
    if hasattr(field, "queryset") and not isinstance(value, list | None):
        value = field.queryset.filter(**{field.to_field_name or "pk": value}).first() or value
    return value_in_words(field, value)
