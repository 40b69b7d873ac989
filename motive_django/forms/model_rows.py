"""Pages that edit rows of the project's models: their starting values, their conflicts, and saving them."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from typing import Any

from django.db import models, router
from django.utils.crypto import salted_hmac

from motive_django.forms.binding import Binding, Part

Start = Mapping[str, Mapping[str, Any]]  # for each row, the JSON of each field as it was when the page began


def starting_values(binding: Binding, known: Start) -> dict[str, Any]:
    """What is known stays, and the rest is read from the rows."""
    found = {key: dict(values) for key, values in known.items()}
    for part in _stored_parts(binding):
        row = part.form.instance
        values = found.setdefault(_key(row), {})
        values |= {field.name: _as_json(field, row) for field in _model_fields(part) if field.name not in values}
    return found


def start_hashes(binding: Binding, known: Start) -> dict[str, str]:
    """A hash of each starting value, by its path. It is keyed, since a widget may not show the value itself."""
    start = starting_values(binding, known)
    return {
        part.place(name): salted_hmac(__name__, repr(value), algorithm="sha256").hexdigest()[:12]
        for part in _stored_parts(binding)
        for name, value in start[_key(part.form.instance)].items()
    }


def without_written(start: Start, saved: Binding) -> Start:
    """The other fields keep their starting values, against which input that was left as it was is told."""
    written = {_key(part.form.instance): part.form.changed_data for part in saved.kept_parts}
    return {key: {n: v for n, v in values.items() if n not in written.get(key, ())} for key, values in start.items()}


def begin_from(binding: Binding, start: Start) -> dict[Part, dict[str, Any]]:
    """Show the starting values in the forms. Gives the new value of each field that has changed on its row since."""
    changed: dict[Part, dict[str, Any]] = {}
    for part in _stored_parts(binding):
        row, form = part.form.instance, part.form
        values = start.get(_key(row), {})
        for field in _model_fields(part):
            if field.name not in values or values[field.name] == _as_json(field, row):
                continue
            old = values[field.name]
            old = old if old is None or field.many_to_many else field.to_python(old)
            if field.many_to_many or old != field.value_from_object(row):
                changed.setdefault(part, {})[field.name] = form.initial.get(field.name)
                if field.name not in part.uploads:
                    form.initial[field.name] = old
    return changed


def known_parts(binding: Binding, start: Start) -> list[Part]:
    """The forms that count, less those of rows that have been added to the table since the page was last editable."""
    return [part for part in binding.kept_parts if not part.is_given or _key(part.form.instance) in start]


def changed_input(binding: Binding, without: Mapping[Part, Iterable[str]]) -> dict[str, Any]:
    """A cleaned page's input, less that for a stored row's fields which the person left as they were."""
    found = dict(binding.stored)
    for part in _stored_parts(binding):
        names = set(part.form.changed_data) - set(without.get(part, ()))
        dropped = {key for name, keys in part.inputs.items() if name not in names for key in (name, *keys)}
        kept = {key: value for key, value in part.input.items() if key not in dropped}
        if part.row is None:
            return kept
        if part.row in found:
            found[part.row] = kept
    return found


def written_files(saved: Binding) -> dict[str, list[str]]:
    """The keys of the attachments that each row has been given."""
    return {
        _key(part.form.instance): [file.key for field in _model_fields(part) for file in saved.files(part, field.name)]
        for part in _stored_parts(saved)
        if part.uploads and part in saved.kept_parts
    }


def withhold_files(binding: Binding, written: Mapping[str, list[str]]) -> None:
    """A file that its row has been given is no longer a change, or each later save would write it again."""
    for part in _stored_parts(binding):
        for name in part.uploads:
            files = binding.files(part, name)
            if files and files[-1].key in written.get(_key(part.form.instance), ()):
                del part.form.files[part.form.add_prefix(name)]


def lock(rows: list[Any]) -> None:
    if rows:
        manager = type(rows[0])._base_manager.db_manager(router.db_for_write(type(rows[0]), instance=rows[0]))
        locked = manager.filter(pk__in=[row.pk for row in rows]).select_for_update(no_key=True)
        list(locked.order_by("pk").values_list("pk"))


def stored_rows(binding: Binding) -> dict[Part, Any]:
    """Copies of the rows, which validation does not change."""
    return {part: copy(part.form.instance) for part in _stored_parts(binding)}


def save(binding: Binding, originals: Mapping[Part, Any]) -> Any:
    """Cleaning may trim or round a value that nobody touched, so such fields get their own values back."""
    for part, original in originals.items():
        for field in _model_fields(part):
            if field.name not in part.form.changed_data and not field.many_to_many:
                setattr(part.form.instance, field.attname, getattr(original, field.attname))
    if binding.formset is not None:
        binding.formset.save()
        return [part.form.instance for part in binding.kept_parts]
    [part] = binding.parts
    return part.form.instance if part in originals and not part.form.has_changed() else part.form.save()


def is_stored(row: object) -> bool:
    return isinstance(row, models.Model) and not row._state.adding


def _stored_parts(binding: Binding) -> Iterator[Part]:
    return (part for part in binding.parts if is_stored(getattr(part.form, "instance", None)))


def _model_fields(part: Part) -> list[Any]:
    meta = part.form.instance._meta
    return [f for f in (*meta.concrete_fields, *meta.many_to_many) if f.name in part.form.fields and not f.primary_key]


def _key(row: Any) -> str:
    return f"{row._meta.label}:{row.pk}"


def _as_json(field: Any, row: Any) -> Any:
    value = field.value_from_object(row)
    if field.many_to_many:
        return sorted(str(related.pk) for related in value)
    return None if value is None else field.value_to_string(row)
