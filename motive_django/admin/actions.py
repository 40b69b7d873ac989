"""The operators' actions: what each is called, who may perform it, and what is said once it has been."""

from collections.abc import Callable
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from motive_django.admin.action_forms import MoveForm, ReasonForm, ReceiptForm, ReleaseForm, RepairForm
from motive_django.admin.diagnosis import Diagnosis
from motive_django.admin.lists import ReadOnlyAdmin
from motive_django.chart.errors import Refused
from motive_django.services import ops
from motive_django.services.ops.common import Situation, permission
from motive_django.stores.queries.counts import Status


class Action(NamedTuple):
    service: Callable[..., object]
    label: Any
    consequence: Any
    form: type[ReasonForm] = ReasonForm
    final: bool = False  # it cannot be undone
    mends: bool = True  # it is done only if the instance then needs no operator
    outcome: Any = _("done")


ACTIONS = {
    "record_receipt": Action(
        ops.record_receipt,
        _("Record the receipt"),
        _("You have found that the effect happened. Its step is committed with this receipt."),
        ReceiptForm,
    ),
    "release_claim": Action(
        ops.release_claim,
        _("Release the claim"),
        _("You have found that the effect did not happen, or have undone it. The next send runs it under a new key."),
        ReleaseForm,
        final=True,
    ),
    "retry": Action(
        ops.retry, _("Retry"), _("What failed is tried again now, with all its attempts."), outcome=_("started")
    ),
    "skip": Action(
        ops.skip,
        _("Skip"),
        _("It will never be delivered, and a state that waits for it goes on waiting. A record keeps its payload."),
        final=True,
    ),
    "acknowledge": Action(ops.acknowledge, _("Acknowledge"), _("The records that wait for an operator are closed.")),
    "resume": Action(
        ops.resume,
        _("Resume"),
        _(
            "It accepts writes and messages again. If it was parked because an effect's outcome is unknown, that claim "
            "stays open, but no longer blocks changes to the draft."
        ),
    ),
    "pause": Action(
        ops.pause,
        _("Pause"),
        _("Writes are refused, and messages and timers wait. Intents are still delivered."),
        mends=False,
    ),
    "repair": Action(
        ops.repair,
        _("Repair"),
        _(
            "The snapshot is checked against the chart, then replaced. No actions run, but a state that it enters "
            "starts its timers, activities and children. Those, or going back to before a payment, may charge again. "
            "A record keeps the old snapshot."
        ),
        RepairForm,
    ),
    "move": Action(
        ops.move,
        _("Move to another tenant"),
        _("Its children go with it. Only members of the new tenant can reach it, and its people are worked out again."),
        MoveForm,
        mends=False,
    ),
    "purge": Action(
        ops.purge,
        _("Purge"),
        _("It is deleted, with its diary, claims and failures, and so are all its descendants."),
        final=True,
        mends=False,
    ),
    "erase": Action(
        ops.erase,
        _("Erase"),
        _(
            "Everything named here is deleted, in whatever state, with its diary, claims, failures and unfinished "
            "work, and so are all its descendants."
        ),
        final=True,
        mends=False,
    ),
}


class Target(NamedTuple):
    """The instance or person that an action applies to, with the stamp that it had when the operator saw it."""

    ref: str  # or a person's key
    stamp: str
    name: str
    intents: str = ""  # the keys of the selected ones, with spaces between
    pause: str | None = None

    @classmethod
    def of(cls, diagnosis: Diagnosis) -> "Target":
        return cls(diagnosis.situation.ref, diagnosis.situation.stamp, str(diagnosis), pause=diagnosis.pause)


def is_permitted(request: HttpRequest, action: str) -> bool:
    return request.user.has_perms(["motive_django.view_instance", permission(action)])


def button(site: ReadOnlyAdmin, request: HttpRequest, action: str, **query: str) -> dict[str, Any]:
    url = site.url("instance_act", action, **query) if is_permitted(request, action) else None
    return {"name": action, "label": ACTIONS[action].label, "final": ACTIONS[action].final, "url": url}


def confirm(
    site: ReadOnlyAdmin, request: HttpRequest, action: str, form: ReasonForm, targets: list[Target], **context: Any
) -> HttpResponse:
    chosen, url = ACTIONS[action], site.url("instance_act", action)
    context |= {"title": chosen.label, "action": chosen, "name": action, "form": form, "targets": targets, "url": url}
    return site.render(request, "confirm", **context)


def what_is_left(action: str, ref: str, user: Any) -> str | None:
    """Why an action that was accepted cannot be called done, if it cannot."""
    if not ACTIONS[action].mends:
        return None
    try:
        diagnosis = Diagnosis(Situation.at(ref), user)
    except Refused:  # nothing waits at this ref any more
        return None
    if (claim := diagnosis.situation.claim) and claim.receipt is not None:
        return gettext("it was carried out, but the step of %s is not committed yet.") % claim.effect
    if diagnosis.needs_operator:
        return gettext("it was carried out, but more is needed.")
    if diagnosis.status == Status.RECOVERING and action != "retry":  # a retry is only said to have started
        return gettext("it was carried out, but a worker has yet to try again what had failed.")
    return None
