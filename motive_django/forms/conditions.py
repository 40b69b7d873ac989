"""`ask_if`: the fields of a form that are asked only after certain answers."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.choices import flatten_choices

from motive_django.chart.errors import ChartError
from motive_django.forms import columns, inputs

# For each field, the options of other fields for which it is asked. A field comes after those that it depends on.
Conditions = Mapping[str, Mapping[str, frozenset[str]]]


def in_order(form: Any, ask_if: Mapping[str, Mapping[str, Any]]) -> Conditions:
    if not all(isinstance(needed, Mapping) for needed in ask_if.values()):
        raise ChartError(f'{form.__name__}: write `ask_if` as in {{"other": {{"kind": ["other"]}}}}.')
    try:
        names = list(TopologicalSorter(ask_if).static_order())
    except CycleError as error:
        raise ChartError(
            f"{form.__name__}: in `ask_if`, {' and '.join(error.args[1][1:])} depend on each other."
        ) from None
    inputs.require_fields(form, names, "ask_if")
    _require_columns_can_be_blank(form, ask_if)
    for needed in ask_if.values():
        for name, given in needed.items():
            _require_choices(form, name, _as_options(given))
    return {
        name: {other: _as_options(given) for other, given in ask_if[name].items()} for name in names if name in ask_if
    }


def _as_options(given: Any) -> frozenset[str]:
    values = given if isinstance(given, list | tuple | set | frozenset) else [given]
    return frozenset("" if value is None else str(getattr(value, "pk", value)).strip() for value in values)


def _require_choices(form: Any, name: str, options: frozenset[str]) -> None:
    """A misspelt option would drop a question in silence. Only choices that are fixed can be looked through."""
    choices = getattr(inputs.declared_fields(form).get(name), "choices", None)
    if isinstance(choices, list) and choices and not inputs.may_change_fields(form):
        pairs: Iterable[tuple[Any, Any]] = flatten_choices(choices)
        known = [str(value) for value, _label in pairs]
        for option in sorted(options - {"", *known}):
            problem = f'`ask_if` waits for "{option}", which is no option of "{name}"'
            raise ChartError(f"{form.__name__}: {problem}. It has {', '.join(known)}.")


def _require_columns_can_be_blank(form: Any, names: Iterable[str]) -> None:
    for column in form._meta.model._meta.concrete_fields if issubclass(form, forms.BaseModelForm) else ():
        if column.name in names and not (column.null or column.empty_strings_allowed or column.has_default()):
            raise ChartError(f"{form.__name__}: `ask_if` may leave {column} blank, so it needs null=True or a default.")


def leave_out_unasked(part: Any, conditions: Conditions, *, from_initial: bool) -> None:
    """Before a form is validated. With `from_initial`, a field that nobody has typed in has its initial value."""
    if not conditions:
        return
    form, changed = part.form, set[str]()
    is_stored = columns.is_stored(getattr(form, "instance", None))
    for name, needed in conditions.items():
        is_asked = all(not options.isdisjoint(_chosen(part, other, from_initial)) for other, options in needed.items())
        if is_asked or name not in form.fields:
            continue
        if is_stored and any(other in changed or _is_changed(part, other) for other in needed):
            changed.add(name)
        part.unasked.add(name)
        if name in changed and _has_value(form[name]):
            part.cleared.add(name)
    _blank_out(part)


def _chosen(part: Any, name: str, from_initial: bool) -> frozenset[str]:
    if name in part.unasked or name not in part.form.fields:
        return frozenset()
    bound = part.form[name]
    is_initial = bound.field.disabled or (from_initial and not part.is_typed(name))
    value = bound.field.prepare_value(bound.initial) if is_initial else bound.data
    return _as_options(bool(value) if isinstance(bound.field.widget, forms.CheckboxInput) else value)


def _is_changed(part: Any, name: str) -> bool:
    if name in part.unasked or name not in part.form.fields or not part.is_typed(name):
        return False
    bound = part.form[name]
    return bool(bound.field.has_changed(bound.initial, bound.data))


def _has_value(bound: Any) -> bool:
    return bound.initial is not False and bound.initial not in bound.field.empty_values


def _blank_out(part: Any) -> None:
    """The fields stay in the form, since its `clean()` and its model's may name them. They see them as blank."""
    form = part.form
    blanks = {name: _blank(part, name) for name in part.unasked}
    for name, blank in blanks.items():
        _give_always(part, name, blank)
    clean = form.clean

    def clean_and_leave_out() -> Any:
        try:
            form.cleaned_data = clean() or form.cleaned_data
        finally:
            # A value that `clean()` has worked out stays, such as a billing address that is the same as another.
            for name in blanks.keys() - part.cleared:
                if not form.cleaned_data.get(name):
                    form.cleaned_data.pop(name, None)

    if blanks:
        form.clean = clean_and_leave_out


def _blank(part: Any, name: str) -> Any:
    bound = part.form[name]
    if name in part.uploads:
        return False if name in part.cleared else None  # Django takes False to clear a file
    blank = None
    if not isinstance(bound.field, forms.MultiValueField):
        with suppress(ValidationError):
            blank = inputs.read(bound, None)
    if blank is None and name in part.cleared:
        column = next((one for one in part.form.instance._meta.concrete_fields if one.name == name), None)
        return column.get_default() if column and not column.null and not column.is_relation else None
    return blank


def _give_always(part: Any, name: str, value: Any) -> None:
    # Each form has its own copies of its fields and widgets, so no other form is changed.
    field = part.form.fields[name]
    field.required = field.disabled = field.show_hidden_initial = False
    field.clean = lambda *posted: value
    field.has_changed = lambda initial, posted: name in part.cleared
    inputs.count_as_posted(field)
    setattr(part.form, f"clean_{name}", lambda: value)
