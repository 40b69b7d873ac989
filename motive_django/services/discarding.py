"""Deleting a draft."""

from typing import Any

from motive_django.chart import registry
from motive_django.chart.errors import Refused
from motive_django.chart.states import Chart
from motive_django.services import access, keeping
from motive_django.services.turns import locked
from motive_django.stores import Head, casework, claim_store, files, snapshot_store


def discard(chart: type[Chart[Any]], id: access.Id, *, actor: Any, token: str | None = None) -> None:
    """Delete a draft that has committed its owner to nothing."""
    machine, actor = registry.use(chart), access.who(actor)
    with locked(machine, access.key_of(machine, id, actor), actor) as visit:
        head = visit.head
        access.require_owner(head, actor)
        if head.claim_due and head.claim_due <= head.now and not head.parked:
            raise Refused("discard-refused")  # no longer in progress, so waiting will not help
        visit.require_writable()
        visit.require_token(token)
        if keeping.is_kept(visit):
            raise Refused("discard-refused")
        delete(head)


def delete(head: Head) -> None:
    """The one way that an instance is deleted. The caller holds its lock."""
    claims = claim_store()
    for claim in claims.spent(head.number):
        claims.delete(claim)
    # A receipt is stored without the head's lock, so the fence can move between these two calls.
    while (unspent := claims.unspent(head.number)) and not claims.delete(unspent):
        pass
    files.let_go(head.number, head.now)  # a worker deletes them, once this has committed
    snapshot_store().delete(head)
    casework.scrub(head.ref)
