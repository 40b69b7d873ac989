"""What an operator decides on, and the stamp that tells whether it has changed since they looked."""

from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from motive_django.chart import codec, registry
from motive_django.chart.errors import Refused, printable
from motive_django.models import Failure
from motive_django.services.effects.once import PREFIX
from motive_django.services.step import access, locking, reporting
from motive_django.services.step.holds import Parked, Quarantined
from motive_django.services.step.loaded import LoadedInstance
from motive_django.stores import Claim, Head, claim_store, failures, messages, outbox, snapshot_store
from motive_django.stores.failures import FailureKind
from motive_django.stores.queries import counts


class Stale(Refused):
    def __init__(self) -> None:
        super().__init__("conflict", _("It has changed since you looked at it. Look at it again first."))


class Situation(NamedTuple):
    """Everything about a ref that an operator's decision depends on, as it was before their action."""

    ref: str
    chart: str = ""  # blank for `run_once`
    head: Head | None = None  # None for a claim of `run_once`, and for records that outlived their instance
    loaded: LoadedInstance | None = None  # likewise
    claim: Claim | None = None  # the unspent one
    stuck: messages.MessageRow | None = None  # the first message, if it has failed or cannot be read
    exhausted: int = 0  # how many intents have run out of attempts
    newest_exhausted: int = 0
    waiting: int = 0  # how many failure records wait for an operator
    newest_waiting: int = 0
    dropped: bool = False  # some of those records hold an event, which a retry queues again
    pause: Failure | None = None  # the record of the newest pause, while it is paused
    chosen_intents: list[str] | None = None  # their keys, if the action is to apply to nothing else

    @classmethod
    def of(cls, instance: LoadedInstance) -> "Situation":
        head = instance.head
        message = messages.first(head.number)
        is_stuck = message and (message.has_failed or head.quarantined == Quarantined.MESSAGE)
        return cls(
            head.ref,
            head.chart,
            head,
            instance,
            claim_store().unspent(head.number),
            message if is_stuck else None,
            *counts.count_and_newest(outbox.exhausted(head.number)),
            *counts.count_and_newest(failures.waiting(head.ref)),
            failures.has_dropped_events(head.ref),
            failures.last_pause(head.ref) if head.parked == Parked.PAUSED else None,
        )

    @classmethod
    def at(cls, ref: str) -> "Situation":
        head = None if _is_once(ref) else snapshot_store().read(access.key_of_ref(ref))
        if head:
            return cls.of(LoadedInstance(registry.find(head.chart), head))
        claim = claim_store().get(ref) if _is_once(ref) else None
        records = failures.waiting(ref)
        waiting, newest = counts.count_and_newest(records)
        if not (claim or waiting):
            raise Refused("not-found")
        chart = records.values_list("chart", flat=True).first() or ""
        unspent = claim if claim and not claim.spent else None
        return cls(ref, chart, claim=unspent, waiting=waiting, newest_waiting=newest)

    @classmethod
    def locked(cls, ref: str) -> "Situation":
        """A claim of `run_once` has no head to lock, so its fence decides a race."""
        return cls.at(ref) if _is_once(ref) else cls.of(locking.lock_any(access.key_of_ref(ref)))

    @property
    def is_once(self) -> bool:
        return _is_once(self.ref)

    @property
    def instance(self) -> LoadedInstance:
        """For an action that needs one."""
        if self.loaded is None:
            raise Refused("not-found")
        return self.loaded

    @property
    def open_claim(self) -> Claim:
        """For an action that needs one."""
        if self.claim is None:
            raise Refused("conflict", _("There is no open claim to settle."))
        return self.claim

    @property
    def claim_key(self) -> str | None:
        return self.claim.key if self.claim else None

    @property
    def stamp(self) -> str:
        head, claim = self.head, self.claim
        return codec.fingerprint(
            head and (head.token, head.parked, head.quarantined),
            claim and (claim.key, claim.fence),
            self.stuck and self.stuck.number,
            (self.exhausted, self.newest_exhausted),
            (self.waiting, self.newest_waiting),
            self.pause and self.pause.number,
        )

    def require_unchanged(self, token: str | None) -> None:
        if token not in (None, self.stamp, self.head and self.head.token):
            raise Stale

    def record(self, kind: FailureKind, why: str, **more: Any) -> None:
        reporting.record(self.chart, self.ref, kind, why, **more)


def _is_once(ref: str) -> bool:
    return ref.startswith(PREFIX) and printable(ref) == ref


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Refused("conflict", problem)
