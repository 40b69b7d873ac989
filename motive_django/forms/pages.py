"""`Page`, which validates stored input with a form or a serializer, and `all_of`, which combines pages."""

import json
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from django import forms
from django.db.models import Model, QuerySet
from django.utils.datastructures import MultiValueDict
from rest_framework.serializers import Serializer
from rest_framework.settings import api_settings

from motive_django.chart import codec
from motive_django.chart.definition import Step, file_fields
from motive_django.chart.errors import WHOLE, ChartError, Invalid


@dataclass(frozen=True, eq=False)
class Page:
    """Checks the unfinished input in the context's dict `field`, and puts the cleaned values `into` another.

    A form's file fields stand for the context's `Files` fields of the same names.
    """

    form: type[forms.BaseForm] | type[Serializer[Any]]
    field: str
    _: KW_ONLY
    into: str | None = None
    when: Callable[[Step], object] | None = None
    kwargs: Callable[[Step], Mapping[str, Any]] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.form, type) and issubclass(self.form, forms.BaseForm | Serializer)):
            raise ChartError(f"A Page takes the class of a Django form or a DRF serializer, not {self.form!r}.")
        if self.into == self.field:
            raise ChartError(f'Page "{self.field}": give `into` another field, so that the input stays as typed.')

    def __call__(self, step: Step) -> dict[str, Any]:
        if not self.applies(step):
            # What was cleaned before the page was skipped must not reach an effect.
            return {self.into: getattr(type(step.context)(), self.into)} if self.into else {}
        if issubclass(self.form, forms.BaseForm):
            form = self.bind(step)
            errors = {name: list(texts) for name, texts in form.errors.items()}
            cleaned = {name: value for name, value in form.cleaned_data.items() if name not in upload_fields(form)}
        else:
            serializer = self.form(data=self.input(step), **self._arguments(step))
            serializer.is_valid()
            errors, cleaned = serializer.errors, serializer.validated_data
        if errors:
            non_field = (WHOLE, api_settings.NON_FIELD_ERRORS_KEY)
            raise Invalid({self.field if key in non_field else f"{self.field}.{key}": errors[key] for key in errors})
        return {self.into: codec.plain(_storable(cleaned))} if self.into else {}

    def cleaned(self, step: Step) -> dict[str, Any]:
        """The fields that are valid so far."""
        form = self.bind(step)
        form.is_valid()
        return dict(form.cleaned_data)

    def applies(self, step: Step) -> bool:
        return self.when is None or bool(self.when(step))

    def input(self, step: Step) -> Mapping[str, Any]:
        """The stored input. A form that has only file fields needs no context field for it."""
        stored = getattr(step.context, self.field, None)
        declared = getattr(self.form, "base_fields", {}).values()
        if stored is None and declared and all(isinstance(field, forms.FileField) for field in declared):
            return {}
        if not isinstance(stored, dict):
            raise ChartError(f"Page {self.form.__name__}: give the context the field `{self.field}: dict = {{}}`.")
        return stored

    def blank(self, step: Step, **more: Any) -> forms.BaseForm:
        """The Django form, unbound."""
        form: Any = self.form(**self._arguments(step), **more)
        if missing := upload_fields(form).keys() - file_fields(step.context.__class__).keys():
            raise ChartError(f'{self.form.__name__}: give the context a motive.Files field named "{min(missing)}".')
        return form  # type: ignore[no-any-return]

    def bind(self, step: Step) -> forms.BaseForm:
        """The Django form, bound to what is stored."""
        blank = self.blank(step)
        form = self.blank(step, data=as_post_data(blank, self.input(step)))
        form.initial = {**form.initial, **{name: getattr(step.context, name) for name in upload_fields(form)}}
        return form

    def _arguments(self, step: Step) -> Mapping[str, Any]:
        return self.kwargs(step) if self.kwargs else {}


def all_of(*pages: Callable[[Step], Mapping[str, Any] | None]) -> Callable[[Step], dict[str, Any]]:
    """Check every page that applies, and report all their errors at once."""

    def validate_all(step: Step) -> dict[str, Any]:
        cleaned: dict[str, Any] = {}
        errors: dict[str, list[str]] = {}
        for page in pages:
            try:
                cleaned |= page(step) or {}
            except Invalid as invalid:
                for path, texts in invalid.errors.items():
                    errors.setdefault(path, []).extend(texts)
        if errors:
            raise Invalid(errors)
        return cleaned

    return validate_all


def upload_fields(form: forms.BaseForm) -> dict[str, forms.FileField]:
    return {name: field for name, field in form.fields.items() if isinstance(field, forms.FileField)}


def is_multiple(field: forms.Field | None) -> bool:
    several = isinstance(field, forms.MultipleChoiceField | forms.ModelMultipleChoiceField)
    return several or getattr(field and field.widget, "allow_multiple_selected", False)


def as_post_data(form: forms.BaseForm, stored: Mapping[str, Any]) -> MultiValueDict[str, str]:
    """Turn stored input into POST data. Autosave stores any JSON, but Django's fields can crash on all but text."""
    data = MultiValueDict[str, str]()
    for name, value in stored.items():
        field = form.fields.get(name)
        if value is not None:
            if isinstance(field, forms.BooleanField) and not isinstance(value, str):
                value = bool(value)  # The text "0" would tick the box.
            items = value if is_multiple(field) and isinstance(value, list) else [value]
            texts = [item if isinstance(item, str) else json.dumps(item, default=str) for item in items]
            data.setlist(form.add_prefix(name), texts)
    return data


def _storable(value: Any) -> Any:
    """Replace model instances with their primary keys."""
    if isinstance(value, Model):
        return value.pk
    if isinstance(value, Mapping):
        return {key: _storable(item) for key, item in value.items()}
    return [_storable(item) for item in value] if isinstance(value, list | tuple | QuerySet) else value
