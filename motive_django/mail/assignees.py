"""The job that gives each assignee an intent of their own, so that each is retried alone."""

from itertools import islice
from secrets import token_hex

from motive_django.chart import codec, registry
from motive_django.chart.definition import ROLE, SYSTEM, Actor, Intent
from motive_django.chart.definition.handlers import Delivery, handler
from motive_django.conf import get_settings
from motive_django.mail.actions import Mail, MailAssignees
from motive_django.services.step import access, locking, people, reporting
from motive_django.services.step.loaded import LoadedInstance
from motive_django.stores import IntentRow, outbox
from motive_django.stores.failures import FailureKind
from motive_django.stores.host import memberships

BATCH = 200  # people whom one job looks at, which bounds its memory and how long it locks the instance
NO_MEMBERS = 'The holders of a role were not mailed. Set MOTIVE["MEMBERS"] to a function that gives them.'


@handler(MailAssignees)
@locking.retried
def mail_each_assignee(intent: MailAssignees, delivery: Delivery) -> None:
    """ROLES and MEMBERS may be slow, so they are asked before anything is locked."""
    machine, key = registry.use(registry.charts[delivery.chart]), {"ref": str(delivery.ref)}
    with locking.unless_deleted():
        seen = locking.read(machine, key, SYSTEM)
        asked = people.asked_by_state(seen)
        keys = {assignee for state in asked.keys() & intent.states for assignee in asked[state].assignees}
        unknown_roles = set() if get_settings().MEMBERS else {one for one in keys if one.startswith(ROLE)}
        successors = _successors(seen, intent, keys - unknown_roles)
        with locking.atomic():
            instance = locking.lock(machine, key)
            # The row goes in the commit that adds its successors, so a repeat of this job adds nothing.
            was_there, _ = outbox.of_instance(instance.head.number, delivery.key).delete()
            if was_there:
                _queue(instance, successors, delivery)
                if unknown_roles and intent.after is None:
                    instance.record(FailureKind.UNMAILED, NO_MEMBERS, target=delivery.key)


def _successors(instance: LoadedInstance, intent: MailAssignees, keys: set[str]) -> list[Intent]:
    """The mails of one batch of people, and the intent that goes on after them. The excluded are left out later."""
    users = (person for person in memberships.people(keys, after=intent.after) if person.user)
    batch = list(islice(users, BATCH))
    successors: list[Intent] = [
        Mail(template=intent.template, assignee=person.key, states=intent.states)
        for person in dict.fromkeys(batch)
        if address_of(person) and access.is_admitted(instance.machine, instance.head.tenant, person)
    ]
    if len(batch) == BATCH:
        successors.append(intent.model_copy(update={"after": str(batch[-1].user.pk)}))
    return successors


def _queue(instance: LoadedInstance, intents: list[Intent], delivery: Delivery) -> None:
    head = instance.head
    for intent in intents:
        name, payload = intent.stored_name, codec.encode(intent)[0]
        row = IntentRow(
            head.chart, head.version, delivery.position, token_hex(12), name, payload, None, False, head.now, head.now
        )
        outbox.add(head.number, row)
    reporting.wake_workers({intent.stored_name: None for intent in intents})


def address_of(person: Actor) -> str:
    """It is blank for anyone but an active user."""
    user = person.user
    if user is None or not user.is_active:
        return ""
    return getattr(user, user.get_email_field_name(), None) or ""
