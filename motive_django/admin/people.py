"""Conversion between actors' keys and the names that an operator knows."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import FieldError, ValidationError
from django.db.models import Q

from motive_django.chart.definition import USER, Actor
from motive_django.web.matching import ignoring_case

MAX_ALIKE = 50  # users who share an e-mail address


def names(keys: Iterable[str]) -> dict[str, str]:
    """A name for each key, in one query."""
    found = {key: key.removesuffix(":") for key in keys}
    for user in _users(Q(pk__in=[key.removeprefix(USER) for key in found if key.startswith(USER)]), len(found)):
        found[Actor.of(user).key] = user.get_username()
    return found


def named(term: str) -> list[str]:
    """The key of the user with exactly this name, if there is one."""
    return [Actor.of(user).key for user in _users(Q((get_user_model().USERNAME_FIELD, term)), 1)]


def alike(term: str) -> list[str]:
    """The keys of the users with this name or e-mail address, in any letter case. No index serves this."""
    model = get_user_model()
    fields = (model.USERNAME_FIELD, *([model.get_email_field_name()] if "@" in term else []))
    found = (user for field in fields for user in _users(ignoring_case(field, "iexact", term), MAX_ALIKE))
    return list(dict.fromkeys(Actor.of(user).key for user in found))


def _users(condition: Q, limit: int) -> list[Any]:
    with suppress(FieldError, ValidationError, ValueError):  # there is no such column, or the value does not fit it
        return list(get_user_model()._base_manager.filter(condition)[:limit])
    return []
