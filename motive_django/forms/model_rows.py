"""Pages that edit rows of the project's models: their starting values, and what has become of the rows since."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from itertools import islice
from types import SimpleNamespace
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db import models, router
from django.db.models.deletion import Collector, ProtectedError, RestrictedError
from django.forms.formsets import DELETION_FIELD_NAME
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _

from motive_django.forms.binding import GIVEN, Binding, Part, Start, given_key


def starting_values(binding: Binding, known: Start) -> dict[str, Any]:
    """What is known stays, and the rest is read from the rows."""
    found = {key: dict(values) for key, values in known.items()}
    for part in stored_parts(binding):
        row = part.form.instance
        values = found.setdefault(key_of(row), {})
        columns = (column for field in model_fields(part) for column in columns_of(field))
        values |= {column.name: _as_json(column, row) for column in columns if column.name not in values}
    return found


def start_hashes(binding: Binding) -> dict[str, str]:
    """A hash of each starting value, by its path."""
    start = starting_values(binding, binding.start)
    return {
        part.place(field.name): _hash(*(start[key_of(part.form.instance)][one.name] for one in columns_of(field)))
        for part in stored_parts(binding)
        for field in model_fields(part)
    }


def _hash(value: Any, *others: Any) -> str:
    """It is keyed, since a widget may not show the value itself."""
    return salted_hmac(__name__, repr((value, *others) if others else value), algorithm="sha256").hexdigest()[:12]


def show_starting_values(binding: Binding) -> None:
    """Give the forms the values that their rows began with, and note those that have changed since."""
    for part in stored_parts(binding):
        row, form = part.form.instance, part.form
        start = binding.start.get(key_of(row), {})
        for field in model_fields(part):
            if isinstance(field, models.ManyToManyField) and router.db_for_read(type(row)) != primary(row):
                form.initial[field.name] = list(related_rows(field, row))
            if _has_changed_since(start, field, row):
                binding.new_values.setdefault(part, {})[field.name] = form.initial.get(field.name)
                if field.name not in part.uploads:
                    form.initial[field.name] = _starting_value(start, field, row)


def _has_changed_since(start: Mapping[str, Any], field: Any, row: Any) -> bool:
    if all(start[one.name] == _as_json(one, row) for one in columns_of(field) if one.name in start):
        return False
    return bool(field.many_to_many or _starting_value(start, field, row) != field.value_from_object(row))


def _starting_value(start: Mapping[str, Any], field: Any, row: Any) -> Any:
    """It is read from a copy of the row, since a field may put it together from several columns, or by language."""
    if field.many_to_many:
        model = field.related_model
        return list(model._base_manager.using(primary(model)).filter(pk__in=start[field.name]))
    old = copy(row)
    for column in (column for column in columns_of(field) if column.name in start):
        vars(old)[column.attname] = None if start[column.name] is None else column.to_python(start[column.name])
    return field.value_from_object(old)


def deleted_parts(binding: Binding, keys: Iterable[str]) -> list[Part]:
    """Forms, with their starting values, for those of these rows that someone has deleted."""
    if not (absent := absent_rows(binding, keys)):
        return []
    model: Any = binding.formset.model
    fields = [*model._meta.concrete_fields, *model._meta.many_to_many]
    known = {given_key(key.partition(":")[2]): values for key, values in binding.start.items()}
    # Anyone can make keys up, so there are never more forms than the formset itself would build.
    likely_first = sorted(absent, key=lambda key: key not in known)
    parts = []
    for key in islice(likely_first, binding.formset.absolute_max):
        start, blank = known.get(key, {}), model()
        initial = {field.name: _starting_value(start, field, blank) for field in fields if field.name in start}
        parts.append(binding.absent_part(key, initial))
    return parts


def lost_changes(binding: Binding) -> dict[Part, list[str]]:
    """The fields that the person has changed on rows which someone has deleted, unless they deleted them too."""
    parts = deleted_parts(binding, (key for key, typed in binding.stored.items() if typed))
    found = {part: [n for n in part.form.changed_data if part.is_typed(n) and n not in part.ours] for part in parts}
    return {part: names for part, names in found.items() if names and DELETION_FIELD_NAME not in names}


def refuse_protected_rows(binding: Binding) -> None:
    """Django finds that a row cannot be deleted only as it saves the formset."""
    for part in _parts_to_delete(binding):
        row = part.form.instance
        try:
            Collector(using=primary(row), origin=row).collect([row])
        except (ProtectedError, RestrictedError):
            error = ValidationError(_("This row cannot be deleted, because other records depend on it."), "protected")
            binding.refused_deletions[part] = error


def _parts_to_delete(binding: Binding) -> list[Part]:
    kept = set(binding.kept_parts)
    return [part for part in stored_parts(binding) if part not in kept]


def changed_fields(binding: Binding) -> Iterator[tuple[Part, str]]:
    """The questions of stored rows that saving would change: by the person, by the form's `clean()`, or by deletion."""
    deleted = set(_parts_to_delete(binding))
    for part in stored_parts(binding):
        changed = {*part.form.changed_data, *part.rewritten()}
        yield from ((part, bound.name) for bound in binding.asked(part) if part in deleted or bound.name in changed)


def paths_of_new_rows(binding: Binding) -> list[str]:
    """The questions of the rows that would be added beside stored ones, or to a stored parent."""
    formset = binding.formset
    is_new_parent = isinstance(formset, forms.BaseInlineFormSet) and not is_stored(formset.instance)
    if not isinstance(formset, forms.BaseModelFormSet) or is_new_parent:
        return []
    new = (part for part in binding.kept_parts if not is_stored(part.form.instance))
    return [part.place(bound.name) for part in new for bound in binding.asked(part)]


def changed_input(binding: Binding, without: Mapping[Part, Iterable[str]]) -> dict[str, Any]:
    """A cleaned page's input, less that for a stored row's fields which the person left as they were."""
    absent = set(absent_rows(binding, binding.stored))
    found = {key: value for key, value in binding.stored.items() if key not in absent}
    for part in stored_parts(binding):
        names = set(part.form.changed_data) - set(without.get(part, ()))
        dropped = {key for name, keys in part.inputs.items() if name not in names for key in (name, *keys)}
        kept = {key: value for key, value in part.input.items() if key not in dropped}
        if part.row is None:
            return kept
        if part.row in found:
            found[part.row] = kept
    return found


def withhold_files(binding: Binding, written: Mapping[str, list[str]]) -> None:
    """A file that its row has been given is no longer a change, or each later save would write it again."""
    for part in stored_parts(binding):
        for name in part.uploads:
            files = binding.files(part, name)
            if files and files[-1].key in written.get(key_of(part.form.instance), ()):
                del part.form.files[part.form.add_prefix(name)]


def is_stored(row: object) -> bool:
    return isinstance(row, models.Model) and not row._state.adding


def stored_parts(binding: Binding) -> Iterator[Part]:
    return (part for part in binding.parts if is_stored(getattr(part.form, "instance", None)))


def absent_rows(binding: Binding, keys: Iterable[str]) -> list[str]:
    if not isinstance(binding.formset, forms.BaseModelFormSet):
        return []
    present = {part.row for part in binding.parts}
    return [key for key in keys if str(key).startswith(GIVEN) and key not in present]


def model_fields(part: Part) -> list[Any]:
    meta = part.form.instance._meta
    return [f for f in (*meta.concrete_fields, *meta.many_to_many) if f.name in part.form.fields and not f.primary_key]


def columns_of(field: Any) -> list[Any]:
    """A field with a descriptor of its own may keep its value in columns beside it: `price_currency`, or `name_de`."""
    descriptor = type(getattr(field.model, "__dict__", {}).get(field.attname))
    if field.many_to_many or descriptor.__module__.startswith(("django.", "builtins")):
        return [field]
    return [field, *(one for one in field.model._meta.concrete_fields if one.name.startswith(f"{field.name}_"))]


def key_of(row: Any) -> str:
    return f"{row._meta.label}:{row.pk}"


def primary(row_or_model: Any) -> str:
    """Rows are read where they are written, since a replica may be behind."""
    if isinstance(row_or_model, type):
        return router.db_for_write(row_or_model)
    return router.db_for_write(type(row_or_model), instance=row_or_model)


def related_rows(field: Any, row: Any) -> Any:
    return getattr(row, field.name).all().using(primary(row))


def _as_json(column: Any, row: Any) -> Any:
    """What the column holds, whatever the active language."""
    if column.many_to_many:
        return sorted(str(key) for key in related_rows(column, row).values_list("pk", flat=True))
    getattr(row, column.attname)  # it may be deferred
    if vars(row).get(column.attname) is None:
        return None
    text = column.value_to_string(SimpleNamespace(**{column.attname: vars(row)[column.attname]}))
    return text if isinstance(text, str | int | float | list | dict) else str(text)
