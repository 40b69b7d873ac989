"""Holds: the reasons why an instance takes no writes. Each begins and ends here, under the instance's lock.

A claim freezes an instance while its effect runs, which ends by itself. Trouble parks it until an operator acts.
Data that cannot be read quarantines it, which `quarantine.py` decides. A pause is an operator's own choice. It is
stored as a reason for parking, since callers and workers treat the two alike.
"""

from abc import ABC, abstractmethod
from datetime import datetime
from typing import Any

from motive_django import signals
from motive_django.models import Instance
from motive_django.services.step import reporting
from motive_django.services.step.bookkeeping import Bookkeeping
from motive_django.stores import Claim
from motive_django.stores.failures import FailureKind

Parked = Instance.Parked
Quarantined = Instance.Quarantined

FOR_CLAIM = (Parked.EFFECT, Parked.COMMIT)  # these end when the claim is settled


class Holds(Bookkeeping, ABC):
    """The part of a `LoadedInstance` that holds it and lets it go."""

    @abstractmethod
    def subject_changed(self) -> bool: ...

    def record(self, kind: FailureKind, why: BaseException | str, **more: Any) -> None:
        reporting.record(self.head.chart, self.head.ref, kind, why, **more)

    @property
    def hold(self) -> str | None:
        """The code with which a write is refused. An unreadable snapshot has none, since reading it is refused."""
        if self.head.quarantined == Quarantined.MESSAGE:
            return "quarantined"
        if self.head.parked:
            return "parked"
        return "effect-in-progress" if self.head.claim_due else None

    # Frozen by a claim

    @property
    def is_only_frozen(self) -> bool:
        """Whether an effect is under way, which its sender or a worker carries on with no operator."""
        return bool(self.head.claim_due and not self.head.parked)

    def freeze(self, overdue_at: datetime, *, keep: bool = False) -> None:
        """Once the attempt is overdue, a worker takes the claim over. With `keep`, the instance becomes a record."""
        self._write(claim_due=overdue_at, kept=keep or self.head.kept)

    def unfreeze(self) -> None:
        self._write(claim_due=None)

    def without_holds_of_claim(self) -> dict[str, Any]:
        """The columns of a head whose claim is settled, for a commit to write with its step."""
        return {"claim_due": None, "parked": None if self.head.parked in FOR_CLAIM else self.head.parked}

    def end_holds_of_claim(self) -> None:
        self._write(**self.without_holds_of_claim())

    # Parked by trouble

    def park(self, reason: Parked, why: BaseException | str, target: str = "", *, replace: bool = False) -> None:
        """An instance has one reason at a time. An earlier one stays, unless this is to `replace` it."""
        self.record(FailureKind.PARKED, why, target=target, is_stuck=reason != Parked.PAUSED)
        if replace or not self.head.parked:
            self._write(parked=reason.value)
            reporting.announce(signals.instance_parked, self.head.chart, ref=self.head.ref, reason=reason.value)

    def park_for_claim(self, claim: Claim, why: BaseException | str) -> None:
        self.park(Parked.EFFECT if claim.receipt is None else Parked.COMMIT, why, claim.key)

    def park_if_subject_changed(self) -> bool:
        if self.head.parked or self.head.done or not self.subject_changed():
            return False
        why = "The state column of its subject was changed without the chart, as by QuerySet.update."
        self.park(Parked.SUBJECT, why)
        return True

    def unpark(self, *reasons: Parked) -> None:
        """End the parking, if it is for one of these reasons."""
        if self.head.parked in reasons:
            self._write(parked=None)

    # Quarantined, because its snapshot or its next message cannot be read

    def set_quarantine(self, reason: Quarantined | None, why: BaseException | str) -> None:
        if reason == self.head.quarantined:
            return
        if reason is None:
            self._write(quarantined=None)
            self.record(FailureKind.LIFTED, why)
        else:
            self._write(quarantined=reason.value)
            self.record(FailureKind.QUARANTINED, why, is_stuck=True)
            reporting.announce(signals.instance_quarantined, self.head.chart, ref=self.head.ref, reason=reason.value)

    def end_holds_of_message(self) -> None:
        self.unpark(Parked.MESSAGE)
        if self.head.quarantined == Quarantined.MESSAGE:
            self._write(quarantined=None)

    def without_holds_of_snapshot(self) -> dict[str, Any]:
        """The columns of a head whose snapshot is replaced, for a commit to write with the new one."""
        head = self.head
        return {
            "quarantined": None if head.quarantined == Quarantined.SNAPSHOT else head.quarantined,
            "parked": None if head.parked == Parked.SUBJECT else head.parked,
        }

    # Paused by an operator

    def pause(self) -> None:
        """The pause replaces any reason for parking. Otherwise, mending that trouble would end the pause too."""
        if self.head.parked != Parked.PAUSED:
            self.park(Parked.PAUSED, "An operator paused it.", replace=True)

    def resume(self) -> None:
        """End a pause, or the parking for any reason."""
        self.unpark(*Parked)
