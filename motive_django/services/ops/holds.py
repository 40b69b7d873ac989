"""Stopping an instance, and getting it and its work going again."""

from typing import Any

from django.utils.translation import gettext as _

from motive_django.chart.actors import SYSTEM
from motive_django.chart.errors import printable
from motive_django.services import quarantine
from motive_django.services.commit import subject_columns, update_subject
from motive_django.services.enqueuing import post
from motive_django.services.ops.gate import operating, require
from motive_django.services.requests import Request, is_retry
from motive_django.services.visits import Visit
from motive_django.stores import casework, dropped, mail, outbox, snapshot_store


def pause(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Stop the instance taking writes and messages. Intents that are committed are still delivered."""
    with operating("pause", ref, actor, reason, token) as (visit, _standing):
        if visit.head.parked != "paused":
            # It replaces any other reason, or mending that would also end the pause.
            visit.mark(parked=None)
            visit.park("paused", "An operator paused it.")


def resume(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Let a parked instance go on. A claim that is still open no longer freezes it."""
    with operating("resume", ref, actor, reason, token) as (visit, standing):
        require(visit.head.parked, _("It is not parked."))
        claim = standing.claim
        if visit.head.parked == "subject":
            _restore_subject(visit)
        elif claim and claim.receipt is None and visit.head.claim_due:
            visit.mark(claim_due=None)
            visit.record("claim-open", f"The outcome of {claim.effect} is still unknown.", target=claim.key, open=True)
        visit.mark(parked=None)
        _retry_message(visit, standing.stuck)


def retry(ref: str, *, actor: Any, reason: str, token: str | None = None, intent: str | None = None) -> None:
    """Try again now, with all attempts restored: the intent with this key, or else everything that failed."""
    key = intent and printable(intent)
    with operating("retry", ref, actor, reason, token, key or "") as (visit, standing):
        revived = casework.revive(casework.intents(visit.head.number, key), visit.head.now)
        queued = key is None and _retry_message(visit, standing.stuck) | _queue_dropped_events(visit)
        require(queued or revived, _("Nothing has failed."))


def skip(ref: str, *, actor: Any, reason: str, token: str | None = None, intent: str | None = None) -> None:
    """Give up the intent with this key; or else the message that is stuck; or else the exhausted intents."""
    key = intent and printable(intent)
    with operating("skip", ref, actor, reason, token, key or "") as (visit, standing):
        number = visit.head.number
        if key is None and standing.stuck:
            _skip_message(visit, standing.stuck)
            return
        chosen = casework.exhausted(number) if key is None else casework.intents(number, key)
        rows = casework.withdraw(chosen, visit.head.now)
        require(rows, _("There is nothing to skip, or a worker is delivering it now."))
        for row in rows:
            visit.record("skipped", f"{row.name} was skipped.", target=row.key, content=row.payload)
        outbox.promote(number)


def _restore_subject(visit: Visit) -> None:
    config = visit.machine.config(visit.snapshot.state, visit.snapshot.memory)
    update_subject(visit, config)
    if columns := subject_columns(visit.machine, config):
        visit.mark(**columns)


def _queue_dropped_events(visit: Visit) -> bool:
    records = list(dropped.waiting(visit.head.ref))
    for record in records:
        payload = snapshot_store().unseal(record.content or "")
        request = Request(record.target, SYSTEM, None, payload, id=record.request_id, digest=record.digest)
        if not is_retry(visit, request):  # or its sender has queued it again
            post(visit, request, visit.head.now)
    dropped.waiting(visit.head.ref).update(open=False)
    return bool(records)


def _retry_message(visit: Visit, letter: mail.Letter | None) -> bool:
    if not (letter and letter.has_failed):
        return False
    mail.change(letter.number, attempts=0, blocked_since=None, retry_at=visit.head.now)
    mail.reschedule(visit.head.number)
    if visit.head.parked == "message":
        visit.mark(parked=None)
    return True


def _skip_message(visit: Visit, letter: mail.Letter) -> None:
    head = visit.head
    # A deploy may have mended the message, or a sound one may have been queued ahead of it.
    stuck = letter.has_failed or quarantine.diagnose(visit)[0] == "message"
    require(stuck, _("The first message is not the stuck one."))
    if letter.request_id:  # which stays taken, so that a redelivery does not undo the operator's decision
        mail.change(letter.number, due_at=None, retry_at=None, payload="", created_at=head.now)
    else:
        mail.remove(letter.number)
    mail.reschedule(head.number)
    sender = "" if letter.actor == SYSTEM.key else letter.actor  # so that erasing them finds the record
    visit.record("skipped", "A message was skipped.", target=letter.name, content=letter.payload, actor=sender)
    holds = {"parked": head.parked, "quarantined": head.quarantined}
    visit.mark(**{hold: None if why == "message" else why for hold, why in holds.items()})
