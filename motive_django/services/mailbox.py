"""Applying messages: enqueued events, timers and the outcomes of activities."""

from collections.abc import Callable
from datetime import timedelta

from django.db import IntegrityError, transaction

from motive_django.chart import registry, work
from motive_django.chart.actors import Actor
from motive_django.chart.errors import Refused
from motive_django.chart.machine import Machine
from motive_django.chart.nodes import Edge
from motive_django.chart.values import Event
from motive_django.services import quarantine, visits
from motive_django.services.commit import commit, store_upgrade
from motive_django.services.failures import log
from motive_django.services.requests import Request
from motive_django.services.visits import Visit
from motive_django.stores import mail, sql

ATTEMPTS = 5  # about half a minute: a fold is pure, so what fails this often needs a person
PAGE = 50  # instances in one round, each of which gets one message, so that none holds up the others
STEP_ASIDE = timedelta(seconds=1)  # for an instance that could not even be opened
# Not the chart's verdict: a lost race, or the trouble of another instance that the host's own write called on.
PASSING = ("internal-error", "conflict", "effect-in-progress", "parked", "quarantined", "version-mismatch")


def deliver(stop: Callable[[], bool]) -> int:
    """Apply the first message of some instances whose mail is ready. Gives how many were dealt with."""
    count = 0
    for number, chart in mail.ready(registry.versions(), PAGE):
        if stop():
            break
        try:
            count += _deliver_one(registry.find(chart), number)
        except Exception as error:
            if isinstance(error, Refused) and error.code in ("not-found", "version-mismatch"):
                continue  # another process has it, or has just upgraded it
            # If the database itself is the trouble, this raises and ends the round.
            mail.postpone(number, STEP_ASIDE)
            log.exception("Could not open the mailbox of a %s instance, number %s.", chart, number)
    return count


def _deliver_one(machine: Machine | None, number: int) -> bool:
    visit = None
    try:
        with visits.atomic():
            visit = visits.lock(machine, {"number": number}, mode="skip")
            return apply_next(visit)
    except IntegrityError as error:  # SQLite checks foreign keys only at the commit
        with visits.atomic():
            again, letter = visits.lock(machine, {"number": number}), mail.first(number)
            if not (visit and letter and again.head.token == visit.head.token):
                raise
            _put_off(again, letter, error)
            mail.reschedule(number)
        return True


def apply_next(visit: Visit) -> bool:
    """Deal with the instance's first message, if it is ready. After True the visit is out of date."""
    head = visit.head
    if not head.mail_due or head.mail_due > head.now or visit.hold or head.quarantined:
        return False
    reason, why = quarantine.diagnose(visit)
    if reason:
        quarantine.impose(visit, reason, why)
        return True
    store_upgrade(visit)
    letter = mail.first(head.number)
    if letter and letter.version > visit.machine.version:
        raise Refused("version-mismatch")
    if letter and letter.due_at and letter.due_at <= head.now:
        _apply(visit, letter)
    mail.reschedule(head.number)
    return True


def drop(visit: Visit, letter: mail.Letter) -> None:
    """Take a message out of the line. Its request id stays taken, so that a redelivery changes nothing."""
    if letter.request_id:
        mail.change(letter.number, due_at=None, retry_at=None, payload="", created_at=visit.head.now)
    else:
        mail.remove(letter.number)


def _apply(visit: Visit, letter: mail.Letter) -> None:
    try:
        event, timer = quarantine.read(visit.machine, letter)
    except Exception as error:
        quarantine.impose(visit, "message", error)
        return
    try:
        with transaction.atomic(using=sql.alias()):
            mail.remove(letter.number)
            _step(visit, letter, event, timer)
    except Exception as error:
        # A database error that leaves the transaction usable, such as a timeout, is this message's own.
        if sql.connection().needs_rollback:
            raise
        if isinstance(error, Refused) and error.code not in PASSING:
            drop(visit, letter)
            visit.record("dropped", str(error), target=letter.name, content=letter.payload)
        else:
            _put_off(visit, letter, error)


def _put_off(visit: Visit, letter: mail.Letter, error: Exception) -> None:
    attempts = letter.attempts + 1
    if attempts < ATTEMPTS:
        mail.change(letter.number, attempts=attempts, retry_at=visit.head.now + work.backoff(attempts))
        visit.record("message-failed", error, target=letter.name)
    else:
        mail.change(letter.number, attempts=attempts, retry_at=visit.head.now)
        visit.park("message", error, target=letter.name)


def _step(visit: Visit, letter: mail.Letter, event: Event, timer: Edge | None) -> None:
    actor = Actor.from_key(letter.actor)
    run = visit.run(actor)
    run.fire(event, timer)
    name, payload = (f"after:{letter.state}", "{}") if timer else (letter.name, letter.payload)
    commit(visit, run, Request(name, actor, event, payload, id=letter.request_id, digest=letter.digest))
    if run.writes:
        sql.check_constraints()
