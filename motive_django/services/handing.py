"""Handing what one actor owns over to another."""

from contextlib import suppress
from typing import Any
from uuid import uuid4

from django.db import IntegrityError

from motive_django.chart.errors import Refused
from motive_django.services import access, visits
from motive_django.stores import Head, owners


def hand_over(owner: Any, *, to: Any) -> dict[str, str]:
    """Gives the present id of each ref that moved. Where the id is taken both are kept, and this one gets a UUID."""
    old, new = access.who(owner), access.who(to)
    moved = {}
    for ref in owners.owned(old.key):
        with suppress(Refused), visits.atomic():  # it may have been deleted meanwhile
            head = visits.lock_any({"ref": ref}).head
            if head.owner == old.key:
                moved[ref] = _move(head, new.key)
    return moved


def _move(head: Head, owner: str) -> str:
    id = head.id
    try:
        with visits.atomic():
            owners.change(head, owner, id)
    except IntegrityError:
        owners.change(head, owner, id := str(uuid4()))
    return id
