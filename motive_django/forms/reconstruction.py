"""The check of a page that release 0.2 submitted, which stored none.

It is what that release showed: today's cleaning of the input, but the values that it kept wherever it kept any.
"""

from typing import Any

from django import forms

from motive_django.chart.definition import Step
from motive_django.chart.definition.checks import Check
from motive_django.chart.definition.pages import context_of
from motive_django.forms import answers, values
from motive_django.forms.answers import Question
from motive_django.forms.binding import Binding, Part
from motive_django.forms.words import from_json


def reconstruct(page: Any, step: Step) -> Check:
    cleaning = page.clean(step)
    check: Check = cleaning.check._replace(before={})
    if page.is_serializer:
        return check
    if (noted := page.stored_note(step).get("answers")) is not None:
        return _from_note(cleaning.binding, check, noted)
    return _with_into(page, step, cleaning.binding, check) if page.into else check


def _from_note(binding: Binding, check: Check, noted: list[Any]) -> Check:
    """A page that edits rows noted what its summary showed, for each row that it kept."""
    present = {part.row: part for part in binding.parts}
    parts = [present.get(row) or binding.absent_part(row, {}) for row, _ in noted]
    questions = {
        part.place(name): _noted_question(binding, part, name, value)
        for part, (_, shown) in zip(parts, noted, strict=True)
        for name, value in shown.items()
        if name in part.form.fields and name not in binding.controls
    }
    rows = None if binding.formset is None else [str(part.row) for part in parts]
    prefixes = tuple(f"{part.place()}." for part in parts)
    kept = {path: value for path, value in check.values.items() if path.startswith(prefixes)}
    fields = answers.fields_of(parts)
    return check._replace(rows=rows, values=kept, answers=answers.in_words(questions, lambda language: fields))


def _noted_question(binding: Binding, part: Part, name: str, value: Any) -> Question:
    field = part.form.fields[name]
    if name in part.uploads:
        files = binding.files(part, name)
        names = ", ".join(file.name for file in files)
        return Question(part.row, name, names or value, None, files, value or "", False)
    if isinstance(field, forms.ModelChoiceField):  # the labels of its rows
        return Question(part.row, name, value, text=", ".join(map(str, _listed(value))), is_cleaned=False)
    return Question(part.row, name, from_json(field, value), is_cleaned=False)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value in (None, "") else [value]


def _with_into(page: Any, step: Step, binding: Binding, check: Check) -> Check:
    """`into` has the values as they were cleaned then, such as a price that has changed since."""
    into = values.as_json(getattr(context_of(step), page.into))
    rows = into if isinstance(into, list) else [into]
    if len(rows) != len(binding.kept_parts) or not all(isinstance(row, dict) for row in rows):
        return check
    questions, kept = {}, dict(check.values)
    for part, row in zip(binding.kept_parts, rows, strict=True):
        for name, old in row.items():
            path, now = part.place(name), part.form.cleaned_data.get(name)
            if name in part.form.cleaned_data and values.as_json(now) == old:
                continue
            field = part.form.fields.get(name) or _field_for(now)
            kept[path] = values.encode(from_json(field, old))
            if path in check.answers:
                questions[path] = Question(part.row, name, from_json(field, old))
    fields = answers.fields_of(binding.parts)
    return check._replace(values=kept, answers={**check.answers, **answers.in_words(questions, lambda _: fields)})


def _field_for(value: Any) -> Any:
    """Stands for the field of a value that `clean()` adds, so that its stored text gets the same type."""
    kinds = {"Decimal": forms.DecimalField, "datetime": forms.DateTimeField, "date": forms.DateField}
    return kinds.get(type(value).__name__, forms.Field)()
