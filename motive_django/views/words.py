"""The history in words."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.forms.utils import pretty_name
from django.utils.translation import gettext as _

from motive_django.chart.compiler import Machine
from motive_django.chart.definition import SYSTEM, USER, Actor
from motive_django.forms.words import from_json, value_in_words
from motive_django.services.reading import Entry
from motive_django.services.step.state_rows import TIMER
from motive_django.web import as_json


def actor_in_words(actor: Actor) -> str:
    if actor is SYSTEM:
        return _("The system")
    if user := actor.user:
        return str(getattr(user, "get_full_name", str)() or user)
    return _("A deleted account") if actor.key.startswith((USER, "erased:")) else _("A visitor")


def event_in_words(name: str, labels: Mapping[str, Any], label: Callable[[str], str]) -> str:
    if name not in labels and name.startswith(TIMER):
        return _("Time passed in “%s”") % label(name.removeprefix(TIMER))
    if name not in labels and name in ("start", "adopt"):
        return _("Started")
    return label(name)


def data_in_words(machine: Machine, entry: Entry, reader: Actor, fields: Mapping[str, Any]) -> list[tuple[Any, str]]:
    """What the API shows of a step's data. `fields` are those of the command's form, if it has one."""
    found = []
    for name, value in (as_json.history_entry(machine, entry, reader)["data"] or {}).items():
        field = fields.get(name)
        if isinstance(field, forms.ModelChoiceField):
            with suppress(ValidationError):
                value = field.clean(value)
        if text := value_in_words(field, from_json(field, value)):
            found.append((getattr(field, "label", None) or pretty_name(name), text))
    return found
