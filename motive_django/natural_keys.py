"""Actors' keys in a form that another database can read, though it numbers its users and groups differently."""

import json
import re
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.exceptions import MultipleObjectsReturned, ObjectDoesNotExist, ValidationError
from django.core.serializers.json import DjangoJSONEncoder
from django.db import router

from motive_django.chart.definition import GROUP, SYSTEM, USER

NUMBERED = (USER, GROUP)
NAMED = re.compile(rf"((?:{USER}|{GROUP}).*?) (\[.*\])", re.DOTALL)  # such as: user:7 ["alice"]
DELETED = f"{SYSTEM.key}deleted:"  # `Actor` escapes this prefix, so nobody can ever have such a key


def add_name(key: str, using: str | None = None) -> str:
    """Append the natural key of the user or group. If that was deleted, give a key that matches nobody."""
    if not key.startswith(NUMBERED):
        return key
    row = find(key, using)
    return f"{key} {_name(row)}" if row else DELETED + key


def resolve(text: str, using: str | None = None) -> str:
    """Undo `add_name`: the key that this user or group has in this database."""
    if not (named := NAMED.fullmatch(text)):
        return text
    key, name = named.groups()
    if (row := find(key, using)) and _name(row) == name:
        return key
    model, kind = _model(key), key.partition(":")[0]
    try:
        row = model._default_manager.db_manager(_alias(model, using)).get_by_natural_key(*json.loads(name))
    except (ObjectDoesNotExist, MultipleObjectsReturned, TypeError) as error:
        problem = f"the {kind} {name}, who was {key} at the source, is not in this database"
        raise ValueError(f"{problem}. Load or create the users and groups first, under the same names.") from error
    return f"{kind}:{row.pk}"


class CopiedKeys:
    """Refuses contexts that quote a key which a load has changed, since a context cannot be rewritten safely."""

    def __init__(self) -> None:
        self.moved: set[str] = set()

    def note(self, named: str, resolved: str) -> str:
        if (key := named.partition(" [")[0]) != resolved:
            self.moved.add(key)
        return resolved

    def require_none_in(self, context: object) -> None:
        for key in self.moved.intersection(re.findall(rf'"((?:{USER}|{GROUP})[^"]+)"', str(context))):
            raise ValueError(
                f"its context holds the key {key}, which is somebody else's in this database. "
                "Move the users and groups with their primary keys unchanged."
            )


def find(key: str, using: str | None = None) -> Any:
    """The user or group that has this key, or None."""
    model = _model(key)
    with suppress(ValueError, ValidationError):  # the key does not fit the primary key's type
        return model._base_manager.using(_alias(model, using)).filter(pk=key.partition(":")[2]).first()
    return None


def _name(row: Any) -> str:
    return json.dumps(row.natural_key(), cls=DjangoJSONEncoder, ensure_ascii=False)


def _model(key: str) -> Any:
    return apps.get_model(settings.AUTH_USER_MODEL if key.startswith(USER) else "auth.Group")


def _alias(model: Any, using: str | None) -> str:
    """The routers say where a live site's users are. Any other database, named by --database, has its own."""
    live = router.db_for_write(apps.get_model("motive_django.Instance"))
    return using if using and using != live else router.db_for_write(model)
