"""What the database would refuse of a page's rows, and Django's forms find only as they save."""

from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db import IntegrityError
from django.db.models.deletion import Collector, ProtectedError, RestrictedError
from django.utils.translation import gettext as _

from motive_django.forms import columns, model_rows
from motive_django.forms.binding import Binding

# The codes of a broken unique index, in psycopg, psycopg2 and SQLite.
DUPLICATE_CODES = {"23505", "SQLITE_CONSTRAINT_UNIQUE", "SQLITE_CONSTRAINT_PRIMARYKEY"}
CODE_ATTRIBUTES = ("sqlstate", "pgcode", "sqlite_errorname")


def apply(binding: Binding) -> None:
    """Add their errors to a binding that has been cleaned."""
    if isinstance(binding.formset, forms.BaseModelFormSet):
        _refuse_protected_rows(binding)
    elif binding.formset is None and isinstance(binding.parts[0].form, forms.BaseModelForm):
        _refuse_duplicate(binding.parts[0].form)


def is_duplicate(error: IntegrityError) -> bool:
    return any(getattr(error.__cause__, name, None) in DUPLICATE_CODES for name in CODE_ATTRIBUTES)


def _refuse_protected_rows(binding: Binding) -> None:
    if type(binding.formset).delete_existing is not forms.BaseModelFormSet.delete_existing:
        return  # it may only mark its rows as deleted
    for part in model_rows.parts_to_delete(binding):
        row = part.form.instance
        try:
            Collector(using=columns.primary(row), origin=row).collect([row])
        except (ProtectedError, RestrictedError):
            error = ValidationError(_("This row cannot be deleted, because other records depend on it."), "protected")
            binding.refused_deletions[part] = error


def _refuse_duplicate(form: Any) -> None:
    """Django skips a constraint if the form lacks one of its columns, as with a name that is unique for its owner."""
    row, meta = form.instance, form.instance._meta
    if form.errors or not (meta.unique_together or meta.constraints):
        return
    left_out = [field for field in meta.concrete_fields if field.name not in form.fields]
    owners = {field.name for field in left_out if field.is_relation and getattr(row, field.attname) is not None}
    if owners:
        unknown = {field.name for field in left_out} - owners  # the model's `save()` may still set these
        try:
            row.validate_unique(exclude=unknown)
            row.validate_constraints(exclude=unknown)
        except ValidationError as error:
            form.add_error(None, error.messages)
