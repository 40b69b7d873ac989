"""What is the matter with one instance, and which actions mend it."""

from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from motive_django.admin.privacy import Visibility, fields_of, unsealed
from motive_django.chart import codec, registry
from motive_django.chart.errors import Refused
from motive_django.services.ops.common import Situation
from motive_django.services.ops.repairs import state_of_subject
from motive_django.services.step.locking import LoadedInstance
from motive_django.stores import outbox


class Verdict(NamedTuple):
    sentence: str
    mends: tuple[str, ...] = ()


class Diagnosis:
    """A situation, with its snapshot as the present chart reads it, or else as it is stored."""

    def __init__(self, situation: Situation, user: Any) -> None:
        self.situation, head = situation, situation.head
        self.machine = registry.find(head.chart) if head else None
        self.visibility = Visibility(user, head.chart, head.version) if head else Visibility(user, "")
        self.problem: Refused | None = None
        self.state = tuple(head.state.split(",")) if head else ()
        self.text = unsealed(head.context) if head else ""
        if head and self.machine:
            try:
                snapshot = LoadedInstance(self.machine, head).snapshot
                self.state, self.text = snapshot.state, codec.encode(snapshot.context)[0]
            except Refused as refusal:
                self.problem = refusal
        self.fields = fields_of(self.text)
        follows = (
            head and head.parked == "subject" and self.machine and state_of_subject(LoadedInstance(self.machine, head))
        )
        self.repair_state = follows or self.state

    def __str__(self) -> str:
        head = self.situation.head
        return f"{head.chart} {head.id}" if head else self.situation.ref

    @property
    def is_unreadable(self) -> bool:
        return self.problem is not None and self.problem.code == "draft-unreadable"

    def offers(self) -> list[str]:
        """The actions that apply now."""
        head, claim, stuck = self.situation.head, self.situation.claim, self.situation.stuck
        exhausted, waiting = self.situation.exhausted[0], self.situation.waiting[0]
        applies = {
            "record_receipt": claim and claim.receipt is None,
            "release_claim": claim,
            "retry": exhausted or self.situation.dropped or (stuck and stuck.has_failed),
            "skip": exhausted or stuck,
            "acknowledge": waiting,
            "resume": head and head.parked,
            "pause": head and not head.parked and not head.done,
            "repair": head and self.machine and head.version <= self.machine.version,
            "purge": head and head.done and not (claim or waiting or outbox.has_any(head.number)),
            "erase": head,
        }
        return [action for action, does in applies.items() if does]

    def verdict(self, status: str | None) -> Verdict:
        return self._unreadable() or self._held() or self._troubled(status) or self._otherwise()

    def _unreadable(self) -> Verdict | None:
        head, stuck = self.situation.head, self.situation.stuck
        if head is None:
            return None
        if self.machine is None:
            return Verdict(
                _("No chart named “%s” is registered here, so nothing can move it: deploy the chart, or erase it.")
                % head.chart
            )
        if self.is_unreadable:
            return Verdict(
                _("Its stored snapshot does not fit the chart: repair it, or deploy a chart that can read it."),
                ("repair",),
            )
        if head.version > self.machine.version:
            return Verdict(_("A newer version of the chart wrote it: finish the deploy, or roll forward."))
        if head.quarantined == "message" and stuck:
            return Verdict(
                _("The queued message %s cannot be read: deploy a chart that can read it, or skip it.") % stuck.name,
                ("skip",),
            )
        if head.quarantined:
            return Verdict(_("Its data can be read again: the scanner's next pass lifts the quarantine."))
        return None

    def _held(self) -> Verdict | None:
        head, claim, stuck = self.situation.head, self.situation.claim, self.situation.stuck
        parked = head and head.parked
        if parked == "paused":
            return Verdict(_("An operator paused it: read the reason below, then resume it."), ("resume",))
        if parked == "subject":
            return Verdict(
                _(
                    "The state column of its subject was changed without the chart: repair it to follow the column, "
                    "or resume it to write the chart's value back."
                ),
                ("repair", "resume"),
            )
        if parked == "message" and stuck:
            return Verdict(
                _("The message %s keeps failing: fix the error below and retry it, or skip it.") % stuck.name,
                ("retry", "skip"),
            )
        # Unless it still freezes its instance, nothing will settle a claim that has been given up on.
        if claim and (parked or (not head.claim_due if head else self.situation.waiting[0])):
            return self._claimed(claim.effect, claim.receipt is not None, bool(head and head.claim_due))
        return Verdict(_("It is parked: read the reason below, then resume it."), ("resume",)) if parked else None

    def _claimed(self, effect: str, happened: bool, frozen: bool) -> Verdict:
        if not happened:
            return Verdict(
                _(
                    "Nothing can tell whether %s happened: look up the claim's key at the receiver, "
                    "then record the receipt if it did, or release the claim if it did not."
                )
                % effect,
                ("record_receipt", "release_claim"),
            )
        if frozen:
            return Verdict(
                _(
                    "The effect %s happened, but its step cannot be committed: fix the error below and resume, "
                    "or undo the effect and release the claim."
                )
                % effect,
                ("resume", "release_claim"),
            )
        return Verdict(
            _(
                "The effect %s happened, but the draft has changed since: undo the effect and release the claim, "
                "or repair the draft to what it was, so that the next send commits it."
            )
            % effect,
            ("release_claim", "repair"),
        )

    def _troubled(self, status: str | None) -> Verdict | None:
        if self.situation.exhausted[0]:
            return Verdict(
                _("An intent ran out of attempts: fix the error below and retry it, or skip it."),
                ("retry",) if self.situation.stuck else ("retry", "skip"),
            )
        if self.situation.dropped:
            return Verdict(
                _("An event came when no state would take it: retry it once one will, or acknowledge its record."),
                ("retry", "acknowledge"),
            )
        if self.situation.waiting[0]:
            return Verdict(
                _("A record below waits for an operator: see to what it says, then acknowledge it."), ("acknowledge",)
            )
        if status == "recovering":
            return Verdict(_("Some work failed or was abandoned, and a worker will retry it: no action is needed."))
        return None

    def _otherwise(self) -> Verdict:
        head, claim = self.situation.head, self.situation.claim
        if claim:
            return Verdict(_("The effect %s has been started, and has no outcome on record yet.") % claim.effect)
        return Verdict(_("It has finished.") if head and head.done else _("Nothing is wrong."))
