"""Retrying or skipping the messages and intents that have failed, and acknowledging failure records."""

from django.db.models import QuerySet
from django.utils.translation import gettext as _

from motive_django.chart.definition import SYSTEM
from motive_django.chart.errors import gettext_noop
from motive_django.models import OutboxIntent
from motive_django.services.ops import open_claims
from motive_django.services.ops.situation import Situation, require
from motive_django.services.step import family, quarantine
from motive_django.services.step.commit import offer_deferred, store_upgrade
from motive_django.services.step.holds import Parked, Quarantined
from motive_django.services.step.loaded import LoadedInstance
from motive_django.services.step.mailbox import add_message
from motive_django.services.step.requests import Request, is_retry
from motive_django.stores import children, failures, messages, outbox, snapshot_store
from motive_django.stores.children import Awaited
from motive_django.stores.failures import FailureKind
from motive_django.stores.messages import MessageRow

NOTHING_TO_SKIP = gettext_noop("There is nothing to skip, or a worker is delivering it now.")
NOTHING_TO_ACKNOWLEDGE = gettext_noop("Nothing can be acknowledged. For a claim, record its receipt or release it.")


def check_retry(situation: Situation) -> None:
    if situation.chosen_intents is None:
        has_failed_message = situation.stuck and situation.stuck.has_failed
        if has_failed_message or situation.dropped or open_claims.can_commit(situation.instance, situation.claim):
            return
    require(outbox.to_retry(_intents(situation)).exists(), _("Nothing has failed, so there is nothing to retry."))


def retry(situation: Situation) -> None:
    instance = situation.instance
    outbox.retry(_intents(situation), instance.head.now)
    if situation.chosen_intents is None:
        retry_message(instance, situation.stuck)
        _queue_dropped_events(instance)


def _intents(situation: Situation) -> QuerySet[OutboxIntent]:
    rows = outbox.of_instance(situation.instance.head.number)
    return rows if situation.chosen_intents is None else rows.filter(key__in=situation.chosen_intents)


def retry_message(instance: LoadedInstance, message: MessageRow | None) -> None:
    if message and message.has_failed:
        messages.change(message.number, attempts=0, blocked_since=None, retry_at=instance.head.now)
        messages.reschedule(instance.head.number)
        instance.unpark(Parked.MESSAGE)


def _queue_dropped_events(instance: LoadedInstance) -> None:
    for record in failures.dropped_events(instance.head.ref):
        payload = snapshot_store().unseal(record.content or "")
        request = Request(record.target, SYSTEM, None, payload, id=record.request_id, digest=record.digest)
        if not is_retry(instance, request):  # or its sender has queued it again
            add_message(instance, request, instance.head.now)
    failures.dropped_events(instance.head.ref).update(open=False)


def check_skip(situation: Situation) -> None:
    instance, message = situation.instance, situation.stuck
    if message is None or situation.chosen_intents:
        require(_intents_to_skip(situation).exists(), _(NOTHING_TO_SKIP))
        return
    # A deploy may have made the message readable, or a readable one may have been queued ahead of it.
    is_stuck = message.has_failed or quarantine.diagnose(instance)[0] == Quarantined.MESSAGE
    require(is_stuck, _("The first message can be read now, so it does not need to be skipped."))
    if family.News([message]).take(message):  # counting a child needs the chart
        instance.require_readable()


def skip(situation: Situation) -> None:
    instance = situation.instance
    if situation.stuck and not situation.chosen_intents:
        _skip_message(instance, situation.stuck)
        return
    skipped = outbox.delete_idle(_intents_to_skip(situation), instance.head.now)
    require(skipped, _(NOTHING_TO_SKIP))
    for row in skipped:
        instance.record(FailureKind.SKIPPED, f"{row.name} was skipped.", target=row.key, content=row.payload)
    outbox.promote(instance.head.number)


def _intents_to_skip(situation: Situation) -> QuerySet[OutboxIntent]:
    rows = _intents(situation) if situation.chosen_intents else outbox.exhausted(situation.instance.head.number)
    return rows.exclude(name=outbox.NEWS)  # its parent would wait for ever


def _skip_message(instance: LoadedInstance, message: MessageRow) -> None:
    head = instance.head
    if message.request_id:  # the id stays taken, so that a redelivery does not undo the operator's decision
        messages.change(message.number, due_at=None, deferred_at=None, retry_at=None, payload="", created_at=head.now)
    else:
        messages.remove(message.number)
    if child := family.News([message]).take(message):
        count_as_finished(instance, [child])
    if message.deferred_at:
        offer_deferred(head, None, message)
    messages.reschedule(head.number)
    sender = "" if message.actor == SYSTEM.key else message.actor  # so that erasing them finds the record
    why = "A message was skipped."
    instance.record(FailureKind.SKIPPED, why, target=message.name, content=message.payload, actor=sender)
    instance.end_holds_of_message()


def count_as_finished(parent: LoadedInstance, given_up: list[Awaited]) -> None:
    """The parent stops waiting for these children, and gets no event about them."""
    store_upgrade(parent)
    family.count(parent.machine, parent.head, children.awaited([child.ref for child in given_up]).values())
    messages.reschedule(parent.head.number)


def check_acknowledge(situation: Situation) -> None:
    has_records = situation.waiting and failures.to_acknowledge(situation.ref, situation.claim_key).exists()
    require(has_records, _(NOTHING_TO_ACKNOWLEDGE))


def acknowledge(situation: Situation) -> None:
    """Nothing is locked, so a record may have come since the operator looked, or another may have closed these."""
    seen = failures.to_acknowledge(situation.ref, situation.claim_key).filter(number__lte=situation.newest_waiting)
    require(seen.update(open=False), _(NOTHING_TO_ACKNOWLEDGE))
