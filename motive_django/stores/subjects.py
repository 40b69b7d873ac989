"""The host's rows that instances are bound to."""

from typing import Any

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db.models import Model

from motive_django.chart.states import Subject
from motive_django.stores import sql


def model_of(subject: Subject) -> type[Model]:
    return apps.get_model(subject.model)


def canonical_id(subject: Subject, id: str) -> str | None:
    """One spelling for each key, or "007" and "7" would be two instances of one row."""
    try:
        return str(model_of(subject)._meta.pk.to_python(id))
    except ValidationError:
        return None


def read(subject: Subject, id: str, *, lock: str | None) -> Any:
    rows = sql.rows(model_of(subject)).filter(pk=id).order_by()
    return next(iter(rows.select_for_update(skip_locked=lock == "skip") if lock else rows), None)


def write_state(subject: Subject, row: Any, value: object) -> None:
    if subject.state_field and getattr(row, subject.state_field) != value:
        sql.rows(type(row)).filter(pk=row.pk).update(**{subject.state_field: value})
        row.__dict__[subject.state_field] = value  # past any descriptor, such as a protected FSMField's
