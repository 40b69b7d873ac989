"""Stopping a submit that would send something other than what its caller was shown."""

from collections.abc import Callable
from typing import Any

from motive_django.chart.compiler import Machine
from motive_django.chart.definition import Snapshot
from motive_django.chart.definition.pages import OutOfDate
from motive_django.chart.errors import Refused
from motive_django.services.step import access, locking, requests
from motive_django.services.step.catching_up import catch_up
from motive_django.services.step.mailbox import lock_for_write
from motive_django.services.step.requests import Request, RequestIdTaken


def showing_changes_first(
    machine: Machine,
    key: access.Key,
    request: Request,
    token: str | None,
    attempt: Callable[[str | None], Snapshot[Any]],
) -> Snapshot[Any]:
    """`attempt` takes the step, if the instance has the token that it is given."""
    try:
        return attempt(token)
    except OutOfDate as difference:
        snapshot = bring_up_to_date(machine, key, request, difference)
    try:
        return attempt(snapshot.token)
    except OutOfDate as difference:  # it has changed yet again
        raise Refused("conflict", snapshot=bring_up_to_date(machine, key, request, difference)) from difference


def bring_up_to_date(machine: Machine, key: access.Key, request: Request, difference: OutOfDate) -> Snapshot[Any]:
    """Refuses unless the submit may go on."""
    would_be_undone = locking.is_in_callers_transaction()
    with lock_for_write(machine, key, request.actor) as instance:
        if requests.is_retry(instance, request):
            raise RequestIdTaken
        instance.require_writable()
        instance.require_token(difference.token)
        snapshot, refusal = catch_up(instance, request, difference)
        if refusal and would_be_undone and difference.cleaned is None:
            raise Refused("conflict", difference.detail, refusal.errors, instance.snapshot)
    if refusal:
        raise refusal
    return snapshot
