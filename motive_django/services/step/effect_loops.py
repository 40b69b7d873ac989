"""Noticing a chart whose successful effects set each other off, so that it would charge without end.

The sign is many effects in a short time, with nobody present and with the same few causes. A subscription that catches
up has a new cause for each charge, namely the time at which it was due.
"""

import json
from datetime import datetime, timedelta
from itertools import takewhile

from motive_django.chart.definition import SYSTEM
from motive_django.services.step.loaded import LoadedInstance
from motive_django.stores import diary
from motive_django.stores.messages import MessageRow
from motive_django.stores.queries import trouble

MAX_EFFECTS = 15  # in one window
WINDOW = timedelta(minutes=5)
STEPS = 10 * MAX_EFFECTS  # that are looked at, since a loop may take other steps between its effects


def payload_of_timer(timer: MessageRow) -> str:
    """What the diary keeps of a timer with an effect. One that was set for a time in the past says which."""
    if timer.due_at and timer.due_at < timer.created_at:
        return json.dumps({"due": timer.due_at.isoformat(timespec="minutes")})
    return "{}"


def is_looping(instance: LoadedInstance, message: MessageRow) -> bool:
    """Whether the effect of a message that has no delay would be one more turn of a loop."""
    head = instance.head
    if head.position < MAX_EFFECTS or not _may_be_its_own_doing(instance, message):
        return False
    steps = _unattended_steps(instance, head.now - WINDOW)
    effects = [step for step in steps if step.has_receipt]
    if len(effects) < MAX_EFFECTS or message.created_at < effects[0].at:  # a backlog has an end
        return False
    causes = {(step.event, step.payload) for step in steps if step.at >= effects[MAX_EFFECTS - 1].at}
    return len(causes) <= MAX_EFFECTS / 2


def _may_be_its_own_doing(instance: LoadedInstance, message: MessageRow) -> bool:
    if message.kind != "event":
        return True
    was_told = bool(message.due_at and message.due_at < message.created_at)  # it was moved here afterwards
    return was_told and instance.machine.has_family


def _unattended_steps(instance: LoadedInstance, since: datetime) -> list[diary.Cause]:
    """The latest first. A person, a request id, or an operator who lets it go on starts the count anew."""
    head = instance.head
    since = max(since, trouble.last_parked_at(head.ref) or since)
    recent = diary.causes(head.number, head.position - STEPS, since)
    return list(takewhile(lambda step: step.actor == SYSTEM.key and not step.request_id, recent))
