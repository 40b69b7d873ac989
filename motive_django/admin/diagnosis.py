"""What is wrong with one instance, and which actions fix it."""

from functools import cached_property
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from motive_django.admin.privacy import Visibility, fields_of
from motive_django.chart import codec, registry
from motive_django.chart.errors import Refused
from motive_django.services.ops.common import Situation
from motive_django.services.ops.repairs import state_of_subject
from motive_django.services.step.locking import LoadedInstance
from motive_django.services.step.quarantine import unsealed
from motive_django.stores import Head, children, failures, outbox
from motive_django.stores.queries import counts


class Advice(NamedTuple):
    sentence: str
    actions: tuple[str, ...] = ()


class Diagnosis:
    """An instance's situation and snapshot. If the present chart cannot read the snapshot, it is given as stored."""

    def __init__(self, situation: Situation, user: Any) -> None:
        self.situation, head = situation, situation.head
        self.machine = registry.find(head.chart) if head else None
        self.visibility = Visibility(user, head.chart, head.version) if head else Visibility(user, "")
        self.problem: Refused | None = None
        self.state = tuple(head.state.split(",")) if head else ()
        self.text = unsealed(head.context) if head else ""
        instance = LoadedInstance(self.machine, head) if head and self.machine else None
        if instance:
            try:
                self.state, self.text = instance.snapshot.state, codec.encode(instance.snapshot.context)[0]
            except Refused as refusal:
                self.problem = refusal
        self.is_unreadable = self.problem is not None and self.problem.code == "draft-unreadable"
        self.fields = fields_of(self.text)
        subject_state = instance and instance.head.parked == "subject" and state_of_subject(instance)
        self.repair_state = subject_state or self.state

    def __str__(self) -> str:
        head = self.situation.head
        return f"{head.chart} {head.id}" if head else self.situation.ref

    @cached_property
    def status(self) -> counts.Status | None:
        return self.situation.head and counts.status_of(self.situation.head, unreadable=self.is_unreadable)

    def available_actions(self) -> list[str]:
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
            "move": head and self.machine and self.machine.tenanted and not (head.parent and head.tenant),
            "purge": head and head.done and not (claim or waiting or self._is_still_needed(head)),
            "erase": head,
        }
        return [action for action, does in applies.items() if does]

    def _is_still_needed(self, head: Head) -> bool:
        return outbox.has_any(head.number) or bool(head.parent and children.spawning_states([head.ref]))

    def advice(self) -> Advice:
        """The advice for the most serious problem."""
        head = self.situation.head
        return (head and self._if_unreadable(head)) or self._if_parked() or self._for_work()

    def _if_unreadable(self, head: Head) -> Advice | None:
        if self.machine is None:
            return Advice(
                _("No chart named “%s” is registered here, so nothing can move it: deploy the chart, or erase it.")
                % head.chart
            )
        if self.is_unreadable:
            return Advice(
                _("Its stored snapshot does not fit the chart: repair it, or deploy a chart that can read it."),
                ("repair",),
            )
        if head.version > self.machine.version:
            return Advice(_("A newer version of the chart wrote it: finish the deploy, or roll forward."))
        if head.quarantined == "message" and (stuck := self.situation.stuck):
            return Advice(
                _("The queued message %s cannot be read: deploy a chart that can read it, or skip it.") % stuck.name,
                ("skip",),
            )
        if head.quarantined:
            return Advice(_("Its data can be read again: the scanner's next pass lifts the quarantine."))
        return None

    def _if_parked(self) -> Advice | None:
        head, claim, stuck = self.situation.head, self.situation.claim, self.situation.stuck
        parked = head and head.parked
        if parked == "paused":
            return Advice(_("An operator paused it: read the reason below, then resume it."), ("resume",))
        if parked == "subject":
            return Advice(
                _(
                    "The state column of its subject was changed without the chart: repair it to follow the column, "
                    "or resume it to write the chart's value back."
                ),
                ("repair", "resume"),
            )
        if parked == "child":
            return Advice(
                _(
                    "A child that it waits for was deleted, and the record below names it: resume it to go on without "
                    "that child. It then counts the child as finished, but gets no event about it."
                ),
                ("resume",),
            )
        if parked == "message" and stuck:
            if stuck.kind == "news":
                problem = _("The news that a child has finished keeps failing")
            else:
                problem = _("The message %s keeps failing") % stuck.name
            return Advice(_("%s: fix the error below and retry it, or skip it.") % problem, ("retry", "skip"))
        # Workers recover a claim only while it freezes its instance. After that, an operator must settle it.
        if claim and (parked or (not head.claim_due if head else self.situation.waiting[0])):
            return self._for_claim(claim.effect, claim.receipt is not None, bool(head and head.claim_due))
        return Advice(_("It is parked: read the reason below, then resume it."), ("resume",)) if parked else None

    def _for_claim(self, effect: str, happened: bool, frozen: bool) -> Advice:
        if not happened:
            return Advice(
                _(
                    "Nothing can tell whether %s happened: look up the claim's key at the receiver, "
                    "then record the receipt if it did, or release the claim if it did not."
                )
                % effect,
                ("record_receipt", "release_claim"),
            )
        if frozen:
            return Advice(
                _(
                    "The effect %s happened, but its step cannot be committed: fix the error below and resume, "
                    "or undo the effect and release the claim."
                )
                % effect,
                ("resume", "release_claim"),
            )
        return Advice(
            _(
                "The effect %s happened, but the draft has changed since: undo the effect and release the claim, "
                "or repair the draft to what it was, so that the next send commits it."
            )
            % effect,
            ("release_claim", "repair"),
        )

    def _for_work(self) -> Advice:
        head, claim = self.situation.head, self.situation.claim
        if self.situation.exhausted[0]:
            return Advice(
                _("An intent ran out of attempts: fix the error below and retry it, or skip it."),
                ("retry",) if self.situation.stuck else ("retry", "skip"),
            )
        if self.situation.dropped and self.machine:
            unknown = failures.dropped_events(self.situation.ref).exclude(target__in=self.machine.events)
            if name := unknown.values_list("target", flat=True).first():
                return Advice(
                    _(
                        "It was sent %s, on which its chart has no transition: acknowledge the record, "
                        "or deploy a chart that takes the event and then retry it."
                    )
                    % name,
                    ("acknowledge",),
                )
        if self.situation.dropped:
            return Advice(
                _("An event came when no state would take it: retry it once one will, or acknowledge its record."),
                ("retry", "acknowledge"),
            )
        if self.situation.waiting[0] and failures.waiting(self.situation.ref).filter(kind="undelivered").exists():
            return Advice(
                _(
                    "It told an event to an instance that does not exist, so nothing received it: the record below "
                    "has the event. Pass it on yourself if it is still needed, then acknowledge the record."
                ),
                ("acknowledge",),
            )
        if self.situation.waiting[0]:
            return Advice(
                _("A record below waits for an operator: deal with what it says, then acknowledge it."),
                ("acknowledge",),
            )
        if self.status == counts.Status.RECOVERING:
            return Advice(_("Some work failed or was abandoned, and a worker will retry it: no action is needed."))
        if claim:
            return Advice(_("The effect %s has been started, and has no outcome on record yet.") % claim.effect)
        return Advice(_("It has finished.") if head and head.done else _("Nothing is wrong."))
