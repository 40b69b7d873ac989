"""Pausing and resuming an instance, and retrying or skipping its failed messages and intents."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from django.utils.translation import gettext as _

from motive_django.chart.definition import SYSTEM
from motive_django.chart.errors import Refused, printable
from motive_django.services.ops import open_claims
from motive_django.services.ops.common import Situation, operating, require
from motive_django.services.step import family, locking, quarantine
from motive_django.services.step.commit import offer_deferred, store_upgrade, update_subject
from motive_django.services.step.head_columns import subject_columns
from motive_django.services.step.loaded import LoadedInstance
from motive_django.services.step.mailbox import add_message
from motive_django.services.step.requests import Request, is_retry
from motive_django.stores import children, failures, messages, outbox, snapshot_store
from motive_django.stores.children import Awaited
from motive_django.stores.failures import FailureKind

NEED_THE_CHART = ("subject", "child")  # the reasons for parking whose resume writes what the chart says


@locking.retried
def pause(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Stop the instance taking writes and messages. Intents that are committed are still delivered."""
    with operating("pause", ref, actor, reason, token) as (instance, _situation):
        if instance.head.parked != "paused":
            # The pause replaces any other reason for parking. Otherwise, fixing that cause would end the pause too.
            instance.mark(parked=None)
            instance.park("paused", "An operator paused it.")


@locking.retried
def resume(ref: str, *, actor: Any, reason: str, token: str | None = None) -> None:
    """Let a parked instance go on. A claim for which it was parked stays open, but no longer blocks writes."""
    with operating("resume", ref, actor, reason, token) as (instance, situation):
        head, claim = instance.head, situation.claim
        require(head.parked, _("Only a parked or paused instance can be resumed."))
        if head.parked == "subject":
            _restore_subject(instance)
        elif head.parked == "child":
            _count(instance, _vanished(instance))
        elif head.parked == "effect" and claim and claim.receipt is None and head.claim_due:
            instance.mark(claim_due=None)
            why = f"The outcome of {claim.effect} was unknown at the resume."
            instance.record(FailureKind.CLAIM_OPEN, why, target=claim.key, open=True)
        instance.mark(parked=None)
        _retry_message(instance, situation.stuck)
        _park_for_other_causes(instance)
    if claim:
        open_claims.commit_step(ref)


@locking.retried
def retry(
    ref: str, *, actor: Any, reason: str, token: str | None = None, intent: str | Collection[str] | None = None
) -> None:
    """Try again now, with all attempts restored: the intents with these keys, or else everything that failed."""
    keys = None if intent is None else list(map(printable, [intent] if isinstance(intent, str) else intent))
    with operating("retry", ref, actor, reason, token, " ".join(keys or ())) as (instance, situation):
        rows = outbox.of_instance(instance.head.number)
        rows = rows if keys is None else rows.filter(key__in=keys)
        has_failed = can_retry(instance, situation) if keys is None else outbox.to_retry(rows).exists()
        require(has_failed, _("Nothing has failed, so there is nothing to retry."))
        outbox.retry(rows, instance.head.now)
        if keys is None:
            _retry_message(instance, situation.stuck)
            _queue_dropped_events(instance)
    if keys is None and situation.claim:
        open_claims.commit_step(ref)


def can_retry(instance: LoadedInstance, situation: Situation) -> bool:
    stuck = situation.stuck
    if situation.dropped or (stuck and stuck.has_failed) or open_claims.can_commit(instance, situation.claim):
        return True
    return outbox.to_retry(outbox.of_instance(instance.head.number)).exists()


@locking.retried
def skip(ref: str, *, actor: Any, reason: str, token: str | None = None, intent: str | None = None) -> None:
    """Give up the intent with this key; or else the message that is stuck; or else the exhausted intents."""
    key = intent and printable(intent)
    with operating("skip", ref, actor, reason, token, key or "") as (instance, situation):
        number = instance.head.number
        if key is None and situation.stuck:
            _skip_message(instance, situation.stuck)
            return
        chosen = outbox.exhausted(number) if key is None else outbox.of_instance(number, key)
        rows = outbox.delete_idle(chosen.exclude(name=outbox.NEWS), instance.head.now)  # its parent would wait for ever
        require(rows, _("There is nothing to skip, or a worker is delivering it now."))
        for row in rows:
            instance.record(FailureKind.SKIPPED, f"{row.name} was skipped.", target=row.key, content=row.payload)
        outbox.promote(number)


def can_skip(instance: LoadedInstance, situation: Situation, *, is_readable: bool) -> bool:
    if not (stuck := situation.stuck):
        return bool(situation.exhausted[0])
    with suppress(Refused):  # a newer version queued it
        if is_readable:
            return _is_stuck(instance, stuck)
    return stuck.has_failed and stuck.kind != "news"  # counting a child needs the chart


def _vanished(parent: LoadedInstance) -> list[Awaited]:
    return children.vanished([parent.head.number]).get(parent.head.number, [])


def _park_for_other_causes(instance: LoadedInstance) -> None:
    """An instance has one reason for being parked, which may have hidden another."""
    with suppress(Refused):  # its chart is not registered
        if not instance.park_if_subject_changed() and not instance.hold and (gone := _vanished(instance)):
            family.park_for(instance, gone)


def _is_stuck(instance: LoadedInstance, message: messages.MessageRow) -> bool:
    """A deploy may have made the message readable, or a readable one may have been queued ahead of it."""
    return message.has_failed or quarantine.diagnose(instance)[0] == "message"


def _count(parent: LoadedInstance, finished: list[Awaited]) -> None:
    store_upgrade(parent)
    family.count(parent.machine, parent.head, children.awaited([child.ref for child in finished]).values())
    messages.reschedule(parent.head.number)


def _restore_subject(instance: LoadedInstance) -> None:
    config = instance.config
    update_subject(instance, config)
    if columns := subject_columns(instance.machine, config):
        instance.mark(**columns)


def _queue_dropped_events(instance: LoadedInstance) -> None:
    for record in failures.dropped_events(instance.head.ref):
        payload = snapshot_store().unseal(record.content or "")
        request = Request(record.target, SYSTEM, None, payload, id=record.request_id, digest=record.digest)
        if not is_retry(instance, request):  # or its sender has queued it again
            add_message(instance, request, instance.head.now)
    failures.dropped_events(instance.head.ref).update(open=False)


def _retry_message(instance: LoadedInstance, message: messages.MessageRow | None) -> None:
    if message and message.has_failed:
        messages.change(message.number, attempts=0, blocked_since=None, retry_at=instance.head.now)
        messages.reschedule(instance.head.number)
        if instance.head.parked == "message":
            instance.mark(parked=None)


def _skip_message(instance: LoadedInstance, message: messages.MessageRow) -> None:
    head = instance.head
    require(_is_stuck(instance, message), _("The first message can be read now, so it does not need to be skipped."))
    if message.request_id:  # the id stays taken, so that a redelivery does not undo the operator's decision
        messages.change(message.number, due_at=None, deferred_at=None, retry_at=None, payload="", created_at=head.now)
    else:
        messages.remove(message.number)
    if child := family.News([message]).take(message):
        _count(instance, [child])
    if message.deferred_at:
        offer_deferred(head, None, message)
    messages.reschedule(head.number)
    sender = "" if message.actor == SYSTEM.key else message.actor  # so that erasing them finds the record
    instance.record(
        FailureKind.SKIPPED, "A message was skipped.", target=message.name, content=message.payload, actor=sender
    )
    holds = {"parked": head.parked, "quarantined": head.quarantined}
    instance.mark(**{hold: None if why == "message" else why for hold, why in holds.items()})
