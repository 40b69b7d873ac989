"""Conversion between actors' keys and usernames."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError

from motive_django.chart.definition import USER, Actor


def names(keys: Iterable[str]) -> dict[str, str]:
    """A name for each key, in one query."""
    found = {key: key.removesuffix(":") for key in keys}
    for user in _users(pk__in=[key.removeprefix(USER) for key in found if key.startswith(USER)]):
        found[Actor.of(user).key] = user.get_username()
    return found


def keys(term: str) -> list[str]:
    """The keys that a term may mean: that of the user with this name first, then the term itself."""
    return [*(Actor.of(user).key for user in _users(**{get_user_model().USERNAME_FIELD: term})), term]


def _users(**lookup: object) -> list[Any]:
    with suppress(ValidationError, ValueError):  # the value does not fit the column's type
        return list(get_user_model()._base_manager.filter(**lookup))
    return []
