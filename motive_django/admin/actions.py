"""The actions, and the one page that confirms and performs them, for one instance or for many."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBadRequest, HttpResponseRedirect
from django.utils.translation import gettext_lazy as _

from motive_django.admin import people
from motive_django.admin.diagnosis import Diagnosis
from motive_django.admin.forms import ReasonForm, ReceiptForm, RepairForm
from motive_django.admin.lists import ReadOnlyAdmin
from motive_django.chart.definition.actors import Actor
from motive_django.chart.errors import WHOLE, Refused, printable
from motive_django.services import ops
from motive_django.services.ops.common import Situation, permission
from motive_django.stores import instances

MAX_BULK = 200  # each takes a few queries, and all must fit in one request


class Action(NamedTuple):
    service: Callable[..., object]
    label: Any
    consequence: Any
    form: type[ReasonForm] = ReasonForm
    final: bool = False  # it cannot be undone


ACTIONS = {
    "record_receipt": Action(
        ops.record_receipt,
        _("Record the receipt"),
        _("You have found that the effect happened. Its step is committed with this receipt, which cannot be changed."),
        ReceiptForm,
    ),
    "release_claim": Action(
        ops.release_claim,
        _("Release the claim"),
        _("You have found that the effect did not happen, or have undone it. The next send runs it under a new key."),
        final=True,
    ),
    "retry": Action(ops.retry, _("Retry"), _("What failed is tried again now, with all its attempts.")),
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
        _("It takes writes and messages again. An open claim stays open, but no longer keeps the draft from changing."),
    ),
    "pause": Action(
        ops.pause, _("Pause"), _("Writes are refused, and messages and timers wait. Intents are still delivered.")
    ),
    "repair": Action(
        ops.repair,
        _("Repair"),
        _("The snapshot is checked against the chart, then replaced. No actions run. A record keeps the old one."),
        RepairForm,
    ),
    "purge": Action(ops.purge, _("Purge"), _("It is deleted, with its diary, claims and failures."), final=True),
    "erase": Action(
        ops.erase,
        _("Erase"),
        _("Everything named here is deleted, in whatever state, with its diary, claims, failures and unfinished work."),
        final=True,
    ),
}


class Target(NamedTuple):
    """What an action is aimed at, and its stamp when the operator saw it."""

    ref: str  # or a person's key
    stamp: str
    name: str


def may(request: HttpRequest, action: str) -> bool:
    return request.user.has_perms(["motive_django.view_instance", permission(action)])


def button(site: ReadOnlyAdmin, request: HttpRequest, action: str, **query: str) -> dict[str, Any]:
    url = site.url("instance_act", action, **query) if may(request, action) else None
    return {"name": action, "label": ACTIONS[action].label, "final": ACTIONS[action].final, "url": url}


def act(site: ReadOnlyAdmin, request: HttpRequest, action: str) -> HttpResponse:
    """GET asks for confirmation. POST performs the action, on targets that each bring their stamp."""
    if action not in ACTIONS:
        raise Http404
    if not may(request, action):
        raise PermissionDenied
    posted = request.method == "POST"
    given = request.POST if posted else request.GET
    refs, stamps = list(map(printable, given.getlist("ref"))), given.getlist("stamp")
    more = {"intent": printable(given["intent"])} if given.get("intent") and action in ("retry", "skip") else {}
    if action == "erase" and given.get("person"):
        return _erase_person(site, request, printable(given["person"].strip()), stamps)
    if not 0 < len(refs) == len(stamps) <= (MAX_BULK if posted and action in BULK else 1):
        return HttpResponseBadRequest("Each ref needs its stamp.")
    if len(refs) > 1:
        return _in_bulk(
            site, request, action, [Target(ref, stamp, ref) for ref, stamp in zip(refs, stamps, strict=True)]
        )
    try:
        case = Diagnosis(Situation.at(refs[0]), request.user)
    except Refused as refusal:
        raise Http404 from refusal
    form = ACTIONS[action].form(case, request.POST if posted else None)
    back = site.url("instance_case", ref=refs[0])
    if _perform(request, action, form, refs[0], stamps[0], more):
        return HttpResponseRedirect(site.url("instance_changelist") if action in ("purge", "erase") else back)
    target = Target(refs[0], stamps[0], str(case))
    return _confirm(site, request, action, form, [target], back=back, more=more, situation=case.situation)


# Which instances may be included without a look at each. Settling claims, skipping and repairing never may.
BULK: dict[str, Callable[[Situation], object]] = {
    "pause": lambda situation: True,
    "resume": lambda situation: (
        (situation.claim is None or situation.claim.receipt is not None)
        and not (situation.head and situation.head.parked == "subject")
    ),
    "retry": lambda situation: True,
    "purge": lambda situation: True,
}


def bulk(action: str, ref: str = "ref") -> Callable[..., HttpResponse | None]:
    """An entry for a list's menu. `ref` is the path from its rows to their instances' refs."""

    @admin.action(description=ACTIONS[action].label, permissions=[action])
    def ask(site: ReadOnlyAdmin, request: HttpRequest, rows: QuerySet[Any]) -> HttpResponse | None:
        refs = list(rows.order_by().values_list(ref, flat=True)[: MAX_BULK + 1])
        if len(refs) > MAX_BULK:
            site.message_user(request, _("Select no more than %d at a time.") % MAX_BULK, messages.ERROR)
            return None
        targets = list(_eligible(request, action, dict.fromkeys(refs)))
        if left_out := len(set(refs)) - len(targets):
            warning = _("Left out, because this does not apply or needs a look at each: %d.") % left_out
            site.message_user(request, warning, messages.WARNING)
        form = ReasonForm(None, None)
        return _confirm(site, request, action, form, targets, back=request.get_full_path()) if targets else None

    ask.__name__ = action
    return ask


def _eligible(request: HttpRequest, action: str, refs: Iterable[str]) -> Iterable[Target]:
    for ref in refs:
        with suppress(Refused):  # deleted meanwhile
            case = Diagnosis(Situation.at(ref), request.user)
            if action in case.offers() and BULK[action](case.situation):
                yield Target(ref, case.situation.stamp, str(case))


def _in_bulk(site: ReadOnlyAdmin, request: HttpRequest, action: str, targets: list[Target]) -> HttpResponse:
    form, back = ReasonForm(None, request.POST), site.url("instance_changelist")
    if not form.is_valid():
        return _confirm(site, request, action, form, targets, back=back)
    done = 0
    for target in targets:
        try:
            ACTIONS[action].service(target.ref, actor=request.user, token=target.stamp, **form.arguments())
            done += 1
        except Refused as refusal:
            messages.error(request, f"{target.ref}: {_(refusal.detail)}")
    outcome = {"action": ACTIONS[action].label, "done": done, "all": len(targets)}
    messages.info(request, _("%(action)s: done for %(done)d of %(all)d.") % outcome)
    return HttpResponseRedirect(back)


def _erase_person(site: ReadOnlyAdmin, request: HttpRequest, term: str, stamps: list[str]) -> HttpResponse:
    posted = request.method == "POST"
    if posted and not stamps:
        return HttpResponseBadRequest("A person needs a stamp.")
    # A key is taken as it is, or a user who chose one as their name would be erased in its holder's place.
    person = Actor.from_key(term if posted or ":" in term or "key" in request.GET else people.keys(term)[0])
    stamp = stamps[0] if posted else ops.stamp(person)
    form, back = ReasonForm(None, request.POST if posted else None), site.url("instance_changelist")
    if _perform(request, "erase", form, person, stamp, {}):
        return HttpResponseRedirect(back)
    facts = {
        "name": people.names([person.key])[person.key],
        "key": person,
        "count": len(instances.tokens_owned_by(person.key)),
    }
    name = _("The instances that %(name)s (%(key)s) owns, of which there are %(count)d, and their trail in others")
    target = Target(person.key, stamp, name % facts)
    return _confirm(site, request, "erase", form, [target], back=back, more={"person": person.key})


def _perform(request: HttpRequest, action: str, form: ReasonForm, ref: Any, stamp: str, more: dict[str, str]) -> bool:
    """Whether it was done. A refusal becomes the form's errors."""
    if not form.is_valid():
        return False
    try:
        ACTIONS[action].service(ref, actor=request.user, token=stamp, **form.arguments(), **more)
    except Refused as refusal:
        form.add_error(None, _(refusal.detail))
        for path, texts in refusal.errors.items():
            form.add_error(None, " ".join(texts if path == WHOLE else [f"{path}:", *texts]))
        return False
    messages.success(request, _("%s: done.") % ACTIONS[action].label)
    return True


def _confirm(
    site: ReadOnlyAdmin, request: HttpRequest, action: str, form: ReasonForm, targets: list[Target], **context: Any
) -> HttpResponse:
    chosen, url = ACTIONS[action], site.url("instance_act", action)
    context |= {"title": chosen.label, "action": chosen, "name": action, "form": form, "targets": targets, "url": url}
    return site.render(request, "confirm", **context)


class ActingAdmin(ReadOnlyAdmin):
    """A list whose menu holds the `bulk` actions that the operator may perform."""

    def has_pause_permission(self, request: HttpRequest) -> bool:
        return may(request, "pause")

    def has_resume_permission(self, request: HttpRequest) -> bool:
        return may(request, "resume")

    def has_retry_permission(self, request: HttpRequest) -> bool:
        return may(request, "retry")

    def has_purge_permission(self, request: HttpRequest) -> bool:
        return may(request, "purge")
