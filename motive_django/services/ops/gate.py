"""What every action goes through: the permission, the reason, the lock, the stamp and the record."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from motive_django.chart import codec
from motive_django.chart.actors import SYSTEM, Actor
from motive_django.chart.errors import Refused, printable
from motive_django.services import access, visits, wakeups, worker
from motive_django.services.once import PREFIX
from motive_django.services.visits import Visit
from motive_django.stores import Claim, Head, casework, claim_store, dropped, mail, snapshot_store


class Standing(NamedTuple):
    """All that an operator's decision about a ref rests on."""

    ref: str
    head: Head | None  # None for a claim of `run_once`, and for records that outlived their instance
    claim: Claim | None = None  # the unspent one
    stuck: mail.Letter | None = None  # the first message, if it has failed or cannot be read
    exhausted: tuple[int, int] = (0, 0)  # how many intents, and the newest
    waiting: tuple[int, int] = (0, 0)  # how many open failure records, and the newest
    dropped: bool = False  # some of those records hold an event, which a retry queues again

    @classmethod
    def of(cls, head: Head) -> "Standing":
        letter = mail.first(head.number)
        return cls(
            head.ref,
            head,
            claim_store().unspent(head.number),
            letter if letter and (letter.has_failed or head.quarantined == "message") else None,
            casework.tally(casework.exhausted(head.number)),
            casework.tally(casework.waiting(head.ref)),
            dropped.waiting(head.ref).exists(),
        )

    @classmethod
    def at(cls, ref: str) -> "Standing":
        if ref.startswith(PREFIX) and printable(ref) == ref:
            claim = claim_store().get(ref)
        elif head := snapshot_store().read(access.key_of_ref(ref)):
            return cls.of(head)
        else:
            claim = None
        waiting = casework.tally(casework.waiting(ref))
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
        )

    def require_unchanged(self, token: str | None) -> None:
        require_token(token, self.stamp, self.head and self.head.token)


def stamp(ref: Any) -> str:
    """A value that changes with anything that an operator acts on. Of a person: with anything that they own."""
    return Standing.at(ref).stamp if isinstance(ref, str) else codec.fingerprint(casework.owned_by(Actor.of(ref).key))


def require_token(token: str | None, *current: object) -> None:
    require(token is None or token in current, _("It has changed since you looked at it. Look again."))


def permission(action: str) -> str:
    return f"motive_django.{action}_instance"


def authorise(action: str, actor: Any, reason: str) -> Actor:
    operator = access.who(actor)
    if operator is not SYSTEM and not (operator.user and operator.user.has_perm(permission(action))):
        raise Refused("forbidden")
    if not (isinstance(reason, str) and reason.strip()):
        raise Refused("malformed", errors={"reason": _("Say why.")})
    return operator


@contextmanager
def operating(
    action: str, ref: str, actor: Any, reason: str, token: str | None, target: str = ""
) -> Iterator[tuple[Visit, Standing]]:
    operator = authorise(action, actor, reason)
    with visits.atomic():
        visit = visits.lock_any(access.key_of_ref(ref))
        standing = Standing.of(visit.head)
        standing.require_unchanged(token)
        yield visit, standing
        visit.record(action, reason, actor=operator.key, target=target)
        wakeups.after_commit(worker.all_queues())


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Refused("conflict", problem)
