"""What every operator's action shares: checking the permission, reason and stamp, locking, and recording it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from motive_django.chart import codec
from motive_django.chart.definition import SYSTEM, Actor
from motive_django.chart.errors import Refused, printable
from motive_django.models import Failure, Instance
from motive_django.services.effects.once import PREFIX
from motive_django.services.step import access, locking, reporting
from motive_django.services.step.loaded import LoadedInstance
from motive_django.services.workers.queues import queue_of_each
from motive_django.stores import (
    Claim,
    Head,
    children,
    claim_store,
    failures,
    instances,
    messages,
    outbox,
    snapshot_store,
    sql,
)
from motive_django.stores.queries import counts, trouble


class Stale(Refused):
    def __init__(self) -> None:
        super().__init__("conflict", _("It has changed since you looked at it. Look at it again first."))


class Situation(NamedTuple):
    """Everything about a ref that an operator's decision depends on."""

    ref: str
    head: Head | None  # None for a claim of `run_once`, and for records that outlived their instance
    claim: Claim | None = None  # the unspent one
    stuck: messages.MessageRow | None = None  # the first message, if it has failed or cannot be read
    exhausted: tuple[int, int] = (0, 0)  # how many intents, and the newest
    waiting: tuple[int, int] = (0, 0)  # how many open failure records, and the newest
    dropped: bool = False  # some of those records hold an event, which a retry queues again
    pause: Failure | None = None  # the record of the newest pause, while it is paused

    @classmethod
    def of(cls, head: Head) -> "Situation":
        message = messages.first(head.number)
        return cls(
            head.ref,
            head,
            claim_store().unspent(head.number),
            message if message and (message.has_failed or head.quarantined == "message") else None,
            counts.count_and_newest(outbox.exhausted(head.number)),
            counts.count_and_newest(failures.waiting(head.ref)),
            failures.has_dropped_events(head.ref),
            failures.last_pause(head.ref) if head.parked == "paused" else None,
        )

    @classmethod
    def at(cls, ref: str) -> "Situation":
        is_once = ref.startswith(PREFIX) and printable(ref) == ref
        if not is_once and (head := snapshot_store().read(access.key_of_ref(ref))):
            return cls.of(head)
        claim = claim_store().get(ref) if is_once else None
        waiting = counts.count_and_newest(failures.waiting(ref))
        if not (claim or waiting[0]):
            raise Refused("not-found")
        return cls(ref, None, claim if claim and not claim.spent else None, waiting=waiting)

    @property
    def stamp(self) -> str:
        head, claim = self.head, self.claim
        return codec.fingerprint(
            head and (head.token, head.parked, head.quarantined),
            claim and (claim.key, claim.fence),
            self.stuck and self.stuck.number,
            self.exhausted,
            self.waiting,
            self.pause and self.pause.number,
        )

    @property
    def claim_key(self) -> str | None:
        return self.claim.key if self.claim else None

    def require_unchanged(self, token: str | None) -> None:
        require_token(token, self.stamp, self.head and self.head.token)


def stamp(ref: Any) -> str:
    """Return a hash of all that an operator acts on at this ref or, given a person, of all that they own."""
    if isinstance(ref, str):
        return Situation.at(ref).stamp
    person = Actor.of(ref).key
    return codec.fingerprint(instances.tokens_owned_by(person), [claim.key for _, claim in claims_of_person(person)])


def claims_of_person(person: str) -> list[tuple[Head, Claim]]:
    """The unspent claims of the instances that a person owns, and those of their sends to others."""
    return _claims_of(counts.may_have_claim(sql.rows(Instance).filter(owner=person)) + instances.claimed_by(person))


def claims_of_family(head: Head) -> list[tuple[Head, Claim]]:
    """The unspent claims of an instance and its descendants."""
    return _claims_of([head.number, *counts.may_have_claim(trouble.descendants(head.number))])


def _claims_of(numbers: Iterable[int]) -> list[tuple[Head, Claim]]:
    found = (claim_store().unspent(number) for number in sorted(set(numbers)))
    heads = ((snapshot_store().read({"number": claim.instance_id}), claim) for claim in found if claim)
    return [(head, claim) for head, claim in heads if head]


def locked_family(instance: LoadedInstance) -> Iterator[LoadedInstance]:
    """An instance and its descendants, locked from the top down. No step locks a child and then its parent."""
    yield instance
    for ref in children.descendants(instance.head.number):
        with suppress(Refused):  # deleted meanwhile
            yield locking.lock_any({"ref": ref})


def require_token(token: str | None, *current: object) -> None:
    if token is not None and token not in current:
        raise Stale


def permission(action: str) -> str:
    return f"motive_django.{action}_instance"


def authorise(action: str, actor: Any, reason: str) -> Actor:
    operator = access.as_actor(actor)
    if operator is not SYSTEM and not (operator.user and operator.user.has_perm(permission(action))):
        raise Refused("forbidden", _("This action needs the permission %s.") % permission(action))
    if not (isinstance(reason, str) and reason.strip()):
        raise Refused("malformed", errors={"reason": _("A reason is required.")})
    return operator


@contextmanager
def operating(
    action: str, ref: str, actor: Any, reason: str, token: str | None, target: str = ""
) -> Iterator[tuple[LoadedInstance, Situation]]:
    operator = authorise(action, actor, reason)
    with locking.atomic():
        instance = locking.lock_any(access.key_of_ref(ref))
        situation = Situation.of(instance.head)
        situation.require_unchanged(token)
        yield instance, situation
        instance.record(action, reason, actor=operator.key, target=target)
        reporting.wake_workers(queue_of_each())


@contextmanager
def operating_on_once(
    action: str, ref: str, actor: Any, reason: str, token: str | None
) -> Iterator[tuple[None, Situation]]:
    """Like `operating`, for a claim of `run_once`. There is no head to lock, so the claim's fence decides a race."""
    operator = authorise(action, actor, reason)
    with locking.atomic():
        situation = Situation.at(ref)
        situation.require_unchanged(token)
        yield None, situation
        reporting.record("", ref, action, reason, actor=operator.key, target=ref)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Refused("conflict", problem)
