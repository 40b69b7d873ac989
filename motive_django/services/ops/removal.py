"""Deleting instances, and people."""

from contextlib import suppress
from typing import Any

from django.utils.translation import gettext as _

from motive_django.chart.actors import GROUP, SYSTEM, Actor
from motive_django.chart.errors import Refused
from motive_django.services import discarding, failures, leaving, visits
from motive_django.services.ops.gate import authorise, operating, require_token, stamp
from motive_django.stores import Head, casework, mail, outbox


def purge(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Delete a finished instance that has no work left, and nothing that waits for an operator."""
    with operating("purge", ref, actor, reason, token) as (visit, standing):
        head = visit.head
        if not head.done or standing.claim or standing.waiting[0] or outbox.has_any(head.number):
            raise Refused("discard-refused", _("Only a finished instance with no work left can be purged."))
        _delete(head)


def erase(ref: Any, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Delete an instance in any state. Given a user or an Actor: all that they own, and their trail elsewhere."""
    if isinstance(ref, str):
        with operating("erase", ref, actor, reason, token) as (visit, _standing):
            _delete(visit.head)
        return
    operator, person = authorise("erase", actor, reason), Actor.of(ref)
    if person is SYSTEM or not person.key or person.key.startswith(GROUP):
        raise Refused("malformed", _("Name a person."))
    require_token(token, stamp(person))
    # One instance at a time, so that no lock waits for another. After a crash, erasing again finishes the job.
    for owned in casework.owned_by(person.key):
        with suppress(Refused):  # deleted meanwhile
            erase(owned, actor=operator, reason=reason)
    for number in casework.mailed_by(person.key):
        with suppress(Refused), visits.atomic():
            _unsend(visits.lock(None, {"number": number}), person)
    with visits.atomic():
        leaving.unassign(person.key, "a person who was erased")
        casework.anonymise(person.key)
        failures.record("", "", "erase", reason, actor=operator.key)


def _delete(head: Head) -> None:
    discarding.delete(head)
    casework.scrub(head.ref, keep_open=False)


def _unsend(visit: visits.Visit, person: Actor) -> None:
    casework.unsend(visit.head.number, person.key)
    mail.reschedule(visit.head.number)
