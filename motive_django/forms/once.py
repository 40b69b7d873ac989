"""`once`: fields that are validated exactly once and never stored, such as a captcha.

A page's note keeps the hash of the input with which it has passed them.
"""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.http import HttpRequest

from motive_django.chart.definition import Step
from motive_django.chart.definition.pages import OnceInput, run_of
from motive_django.chart.errors import ChartError, suggest
from motive_django.forms import inputs
from motive_django.forms.cleaning import Cleaning, FormCleaning


def check_option(form: Any, names: Sequence[str]) -> None:
    if not issubclass(form, forms.BaseForm):
        raise ChartError(f"{form.__name__}: `once` needs a single form, not a formset or a serializer.")
    if isinstance(names, str):
        raise ChartError(f'{form.__name__}: `once` must be a list, such as ["{names}"].')
    declared = inputs.declared_fields(form)
    for name in names:
        if name not in declared:
            raise ChartError(f'{form.__name__}: `once` names "{name}", which is not a field.{suggest(name, declared)}')
        if isinstance(declared[name], forms.FileField):
            raise ChartError(f'{form.__name__}: "{name}" is a file, which must be stored, so it cannot be in `once`.')


def failed_cleaning(page: Any, step: Step) -> Cleaning | None:
    """Run the form with these fields, unless it has passed them already. None if it passes."""
    run, typed = run_of(step), page.input_hash(step)
    if page.stored_note(step).get("passed") == typed:
        return None
    given = run.once_inputs.get(page) or OnceInput({})
    if typed not in given.results:
        given.results[typed] = _clean(page, step, given.values)
    cleaning: Cleaning = given.results[typed]
    return cleaning if cleaning.errors else None


def note_of(page: Any, step: Step) -> dict[str, str]:
    """What to add to the page's note, if this request has passed them."""
    given, typed = run_of(step).once_inputs.get(page), page.input_hash(step)
    return {"passed": typed} if given and typed in given.passed else {}


def _clean(page: Any, step: Step, values: Any) -> Cleaning:
    # django-recaptcha takes the nearest local variable of this name for Django's request, and would find the engine's.
    request = HttpRequest()  # noqa: F841
    return FormCleaning(page, step, values)
