"""Applying messages: enqueued events, timers and the outcomes of activities."""

from collections.abc import Callable
from datetime import datetime, timedelta

from django.db import IntegrityError, transaction

from motive_django.chart import registry, work
from motive_django.chart.actors import SYSTEM, Actor
from motive_django.chart.errors import CODES, Refused
from motive_django.chart.lint import may_take_later
from motive_django.chart.machine import Machine
from motive_django.chart.values import Event
from motive_django.services import quarantine, visits
from motive_django.services.commit import commit, store_upgrade
from motive_django.services.failures import log
from motive_django.services.requests import Request
from motive_django.services.visits import OUTAGES, Visit
from motive_django.stores import dropped, mail, sql

ATTEMPTS = 5  # about half a minute: a fold is pure, so what fails this often needs a person
PAGE = 50  # instances in one round, each of which gets one message, so that none holds up the others
STEP_ASIDE = timedelta(seconds=1)  # for an instance that could not even be opened
PATIENCE = timedelta(hours=1)  # for an outage, a lock or a hold, which cost no attempt
VERDICTS = ("no-transition", "guard-failed", "forbidden")
BAD_INPUT = ("malformed", "invalid-event", "invalid-input", "invalid-context", "too-large", "effect-bound")
HOLDS = ("effect-in-progress", "parked", "quarantined", "version-mismatch")  # of an instance that an action calls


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
    except Refused:
        raise
    except Exception as error:
        # Only a foreign key, which SQLite checks at the commit, is the message's own fault. The rest are outages.
        with visits.atomic():
            again, letter = visits.lock(machine, {"number": number}, mode="skip"), mail.first(number)
            if not (visit and letter and again.head.token == visit.head.token):
                raise
            _put_off(again, letter, error, blocked=not isinstance(error, IntegrityError))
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
    if visit.park_if_subject_changed():
        return True
    store_upgrade(visit)
    letter = mail.first(head.number)
    if letter and letter.version > visit.machine.version:
        raise Refused("version-mismatch")
    if letter and letter.due_at and letter.due_at <= head.now:
        _apply(visit, letter)
    mail.reschedule(head.number)
    return True


def _apply(visit: Visit, letter: mail.Letter) -> None:
    try:
        event, timer = quarantine.read(visit.machine, letter)
    except Exception as error:
        quarantine.impose(visit, "message", error)
        return
    actor, plan = Actor.from_key(letter.actor), None
    name, payload = (f"after:{letter.state}", "{}") if timer else (letter.name, letter.payload)
    try:
        with transaction.atomic(using=sql.alias()):
            mail.remove(letter.number)
            run = visit.run(actor)
            plan = run.select(event, timer)
            if plan.effect:
                raise Refused("effect-bound")
            run.take(plan)
            commit(visit, run, Request(name, actor, event, payload, id=letter.request_id, digest=letter.digest))
            if run.writes:
                sql.check_constraints()
    except Exception as error:
        # A database error that leaves the transaction usable, such as a timeout, is this message's own.
        if sql.connection().needs_rollback:
            raise
        if isinstance(error, Refused) and _is_final(error, actor, choosing=plan is None):
            _drop(visit, letter, event, error)
        else:
            _put_off(visit, letter, error, blocked=_is_blocked(error))


def _is_final(refusal: Refused, actor: Actor, *, choosing: bool) -> bool:
    """Once a transition is chosen, a verdict can only be that of another instance, which an action has called."""
    own_code = refusal.code not in CODES
    if choosing and (own_code or refusal.code in VERDICTS):
        return True
    return actor is not SYSTEM and (own_code or refusal.code in BAD_INPUT)


def _drop(visit: Visit, letter: mail.Letter, event: Event, refusal: Refused) -> None:
    """Like a refused call, it frees its request id. An event that may only have come early waits for an operator."""
    mail.remove(letter.number)
    config = visit.machine.config(visit.snapshot.state, visit.snapshot.memory)
    trusted = letter.actor == SYSTEM.key
    waits = trusted and letter.kind != "timer" and may_take_later(config, type(event))
    if letter.request_id and trusted:
        dropped.close(visit.head.ref, letter.request_id)  # one record for all its redeliveries
    visit.record(
        "dropped", str(refusal), target=letter.name, content=letter.payload, open=waits,
        actor="" if trusted else letter.actor, request_id=letter.request_id, digest=letter.digest,
    )  # fmt: skip


def _is_blocked(error: Exception) -> bool:
    if isinstance(error, Refused):
        return error.code in HOLDS
    # SQLite also calls a mistake in a query an OperationalError.
    return isinstance(error, OUTAGES) and getattr(error.__cause__, "sqlite_errorname", None) != "SQLITE_ERROR"


def _put_off(visit: Visit, letter: mail.Letter, error: Exception, *, blocked: bool) -> None:
    now = visit.head.now
    if blocked:
        since: datetime | None = letter.blocked_since or now
        waited = now - (letter.blocked_since or now)
        attempts, give_up, is_news = letter.attempts, waited >= PATIENCE, not letter.blocked_since
        pause = min(max(waited / 8, timedelta(seconds=1)), timedelta(seconds=30))
    else:
        attempts, since, is_news = letter.attempts + 1, None, True
        give_up, pause = attempts >= ATTEMPTS, work.backoff(attempts)
    mail.change(letter.number, attempts=attempts, blocked_since=since, retry_at=now if give_up else now + pause)
    if give_up:
        visit.park("message", error, target=letter.name)
    elif is_news:
        visit.record("message-failed", error, target=letter.name)
