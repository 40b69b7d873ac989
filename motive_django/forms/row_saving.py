"""Writes a page to the rows of the project's models: the person's changes, on top of the rows as they are now."""

from collections.abc import Mapping
from copy import copy
from typing import Any

from django.db import transaction
from django.db.models import Model
from django.db.models.deletion import ProtectedError, RestrictedError
from django.utils.translation import gettext as _

from motive_django.chart.definition import Step
from motive_django.chart.definition.pages import run_of
from motive_django.chart.errors import Invalid, Refused
from motive_django.forms import model_rows
from motive_django.forms.binding import Binding, Part, Start
from motive_django.forms.cleaning import Cleaning, FormCleaning
from motive_django.forms.model_rows import columns_of, key_of, model_fields, primary, stored_parts
from motive_django.locales import reading_in


def save(page: Any, step: Step) -> Any:
    model = page.form.model if page.is_formset else page.form._meta.model
    with transaction.atomic(using=primary(model)):
        _lock([part.form.instance for part in stored_parts(page.bind(step))])
        binding, originals = merged(page, step, FormCleaning(page, step))
        with reading_in(page.locales(step).latest):  # a translated field writes to the column of the active language
            saved = _write(binding, originals)
    if page.edits_rows:
        _begin_again(page, step, binding)
    return saved


def merged(page: Any, step: Step, cleaning: Cleaning) -> tuple[Binding, dict[Part, Any]]:
    """The person's changes on top of the rows as they are now, and copies of those rows."""
    if cleaning.lost:
        errors = {page.field: _("Take the new values, then check the rows.")}
        raise Refused("conflict", _("Someone else has deleted a row that you changed."), errors)
    locales = page.locales(step)
    with reading_in(locales.latest):
        changes = model_rows.changed_input(cleaning.binding, {}) if page.edits_rows else None
        binding = page.bind_to_present_rows(step, changes)
        originals = {part: copy(part.form.instance) for part in stored_parts(binding)}
        binding.clean(locales, from_initial=page.edits_rows or page.is_formset)
        model_rows.refuse_protected_rows(binding)
        changed = {part.place(name) for part in binding.parts for name in part.form.changed_data}
        kept = set(binding.kept_parts)
        deleted = [part for part in binding.parts if part.is_given and part not in kept]
        changed |= {part.place(name) for part in deleted for name in part.form.fields}
    new = ((part, name) for part, values in cleaning.binding.new_values.items() for name in values)
    if clashes := {p.place(name): str(p.form[name].label) for p, name in new if p.place(name) in changed}:
        detail = _("Someone else has changed this meanwhile: %s.") % ", ".join(dict.fromkeys(clashes.values()))
        raise Refused("conflict", detail, dict.fromkeys(clashes, _("Take the new value, then check it.")))
    if invalid := binding.errors():
        raise Invalid(invalid)
    return binding, originals


def _lock(rows: list[Any]) -> None:
    if rows:
        locked = type(rows[0])._base_manager.using(primary(rows[0])).filter(pk__in=[row.pk for row in rows])
        list(locked.select_for_update(no_key=True).order_by("pk").values_list("pk"))


def _write(binding: Binding, originals: Mapping[Part, Any]) -> Any:
    for part, original in originals.items():
        _keep_untouched(part, original)
    if binding.formset is None:
        [part] = binding.parts
        return part.form.instance if part in originals and not part.form.has_changed() else part.form.save()
    try:
        binding.formset.save()
    except (ProtectedError, RestrictedError) as error:  # as by the model's own `delete()`
        raise Invalid({binding.field: _("A row cannot be deleted, because other records depend on it.")}) from error
    return [part.form.instance for part in binding.kept_parts]


def _keep_untouched(part: Part, original: Any) -> None:
    """A field may trim or round a value that nobody touched, so that gets its own back. What `clean()` did stays."""
    form, row = part.form, part.form.instance
    changed = {*form.changed_data, *part.rewritten()}
    untouched = [field for field in model_fields(part) if field.name not in changed]
    as_read = [field for field in untouched if field.many_to_many or _is_as_read(part, field)]
    for field in as_read:
        if field.many_to_many:
            form.cleaned_data[field.name] = list(model_rows.related_rows(field, row))
            continue
        for column in columns_of(field):
            if (column is field or column.name not in form.fields) and column.attname in vars(original):
                vars(row)[column.attname] = vars(original)[column.attname]
    columns = (column.attname for column in row._meta.concrete_fields)
    if changed or any(vars(row).get(name) != vars(original).get(name) for name in columns):
        form.has_changed = lambda: True  # a formset saves only the forms that say so


def _is_as_read(part: Part, field: Any) -> bool:
    """Whether the row has what the form's field read. Otherwise the form's or the model's `clean()` has set it."""
    if field.name in part.uploads or field.name not in part.read:
        return True
    read = part.read[field.name]
    own = getattr(read, field.target_field.attname) if isinstance(read, Model) else read
    return bool(field.value_from_object(part.form.instance) == own)


def _begin_again(page: Any, step: Step, saved: Binding) -> None:
    """What has been saved is the page's new start, and a row that was added is from now on a stored one."""
    note = page.stored_note(step)
    added = {part.row: str(part.form.instance.pk) for part in saved.kept_parts if part.row and not part.is_given}
    page.change_note(step, saved=note.get("saved", {}) | added)
    if written := _written_files(saved):
        page.change_note(step, files=note.get("files", {}) | written)
    page.change_note(step, start=model_rows.starting_values(page.bind(step), _without_written(saved)))
    run_of(step).host.save_notes(run_of(step).notes)


def _without_written(saved: Binding) -> Start:
    """The other fields keep their starting values, against which input that was left as it was is told."""
    written = {}
    for part in (part for part in saved.kept_parts if model_rows.is_stored(part.form.instance)):
        changed = {*part.form.changed_data, *part.rewritten()}
        fields = (field for field in model_fields(part) if field.name in changed)
        written[key_of(part.form.instance)] = {column.name for field in fields for column in columns_of(field)}
    return {key: {n: v for n, v in row.items() if n not in written.get(key, ())} for key, row in saved.start.items()}


def _written_files(saved: Binding) -> dict[str, list[str]]:
    """The keys of the attachments that each row has been given."""
    kept = set(saved.kept_parts)
    return {
        key_of(part.form.instance): [file.key for field in model_fields(part) for file in saved.files(part, field.name)]
        for part in stored_parts(saved)
        if part.uploads and part in kept
    }
