"""The operators' actions, and the page and forms that confirm and perform them for one instance or for many."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBadRequest, HttpResponseRedirect
from django.utils.translation import gettext_lazy as _

from motive_django.admin import people
from motive_django.admin.diagnosis import Diagnosis
from motive_django.admin.lists import ReadOnlyAdmin
from motive_django.admin.privacy import fields_of
from motive_django.chart.definition import Actor, Role
from motive_django.chart.errors import WHOLE, Refused, printable
from motive_django.services import ops
from motive_django.services.ops.common import Situation, permission
from motive_django.stores import instances

BULK = ("pause", "resume", "retry", "purge")  # the other actions need a decision about each instance
MAX_BULK = 200  # each instance takes a few queries, and all must fit in one request


class Action(NamedTuple):
    service: Callable[..., object]
    label: Any
    consequence: Any
    final: bool = False  # it cannot be undone


ACTIONS = {
    "record_receipt": Action(
        ops.record_receipt,
        _("Record the receipt"),
        _("You have found that the effect happened. Its step is committed with this receipt, which cannot be changed."),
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
        _("It accepts writes and messages again. An open claim stays open, but no longer blocks changes to the draft."),
    ),
    "pause": Action(
        ops.pause, _("Pause"), _("Writes are refused, and messages and timers wait. Intents are still delivered.")
    ),
    "repair": Action(
        ops.repair,
        _("Repair"),
        _("The snapshot is checked against the chart, then replaced. No actions run. A record keeps the old one."),
    ),
    "move": Action(
        ops.move,
        _("Move to another tenant"),
        _("Its children go with it. Only members of the new tenant can reach it, and its people are worked out again."),
    ),
    "purge": Action(
        ops.purge,
        _("Purge"),
        _("It is deleted, with its diary, claims and failures, and so are all its descendants."),
        final=True,
    ),
    "erase": Action(
        ops.erase,
        _("Erase"),
        _(
            "Everything named here is deleted, in whatever state, with its diary, claims, failures and unfinished "
            "work, and so are all its descendants."
        ),
        final=True,
    ),
}


class Target(NamedTuple):
    """The instance or person that an action applies to, with the stamp that it had when the operator saw it."""

    ref: str  # or a person's key
    stamp: str
    name: str


class ReasonForm(forms.Form):
    """Confirms an action. Its cleaned data become the arguments of the action's service."""

    reason = forms.CharField(
        label=_("Reason"),
        max_length=2000,
        widget=forms.Textarea({"rows": 2}),
        help_text=_("It is kept on record with your name. Leave personal data out of it."),
    )


class ReceiptForm(ReasonForm):
    field_order = ["receipt"]
    receipt = forms.CharField(
        label=_("Receipt"),
        widget=forms.Textarea({"rows": 2}),
        help_text=_(
            'What the effect would have returned. It is read as JSON if it begins with {, [ or ", else as text.'
        ),
    )

    def clean_receipt(self) -> Any:
        text = self.cleaned_data["receipt"]
        try:
            return json.loads(text) if text[0] in '{["' else text
        except (ValueError, RecursionError) as error:
            raise forms.ValidationError(_("This is not valid JSON: %s") % error) from error


class MoveForm(ReasonForm):
    field_order = ["tenant"]
    tenant = forms.CharField(label=_("Tenant"), help_text=_("The key of its role, such as org:31."))

    def clean_tenant(self) -> Role:
        try:
            return Role(self.cleaned_data["tenant"])
        except ValueError as error:
            raise forms.ValidationError(str(error)) from error


class RepairForm(ReasonForm):
    field_order = ["state", "context"]
    state = forms.Field()
    context = forms.CharField(label=_("Context"), widget=forms.Textarea({"rows": 14, "spellcheck": "false"}))

    def __init__(self, diagnosis: Diagnosis, data: Any) -> None:
        super().__init__(data)
        self.visibility, machine, stored = diagnosis.visibility, diagnosis.machine, diagnosis.fields or {}
        nodes = machine.ordered[1:] if machine else []
        leaves = [(node.name, node.path.partition(".")[2]) for node in nodes if node.kind in ("atomic", "final")]
        self.fields["state"] = (
            forms.MultipleChoiceField(
                label=_("State"),
                choices=leaves,
                initial=diagnosis.repair_state,
                widget=forms.CheckboxSelectMultiple,
                help_text=_("One state, or one in each region of a parallel state."),
            )
            if any(node.kind == "parallel" for node in nodes)
            else forms.ChoiceField(
                label=_("State"), choices=leaves, initial=diagnosis.repair_state[0], widget=forms.RadioSelect
            )
        )
        shown = {name: value for name, value in stored.items() if self.visibility.shows(name)}
        self.hidden = machine.hidden if machine else frozenset()
        self.kept = {name: stored[name] for name in stored.keys() - shown if name in self.hidden}
        show_raw_text = diagnosis.fields is None and self.visibility.shows_all
        self.initial["context"] = diagnosis.text if show_raw_text else json.dumps(shown, indent=2, ensure_ascii=False)
        self.fields["context"].help_text = (
            _("A JSON object. Fields that you leave out get their defaults.")
            if self.visibility.shows_all
            else _("A JSON object. Fields that you leave out get their defaults; hidden ones keep their stored values.")
        )

    def clean_context(self) -> dict[str, Any]:
        given = fields_of(self.cleaned_data["context"])
        if given is None:
            raise forms.ValidationError(_("Enter a JSON object."))
        if not self.visibility.shows_all and given.keys() & self.hidden:
            raise forms.ValidationError(_("Only an operator who can view hidden fields can set them. Leave them out."))
        return given | self.kept


def is_permitted(request: HttpRequest, action: str) -> bool:
    return request.user.has_perms(["motive_django.view_instance", permission(action)])


def button(site: ReadOnlyAdmin, request: HttpRequest, action: str, **query: str) -> dict[str, Any]:
    url = site.url("instance_act", action, **query) if is_permitted(request, action) else None
    return {"name": action, "label": ACTIONS[action].label, "final": ACTIONS[action].final, "url": url}


def act(site: ReadOnlyAdmin, request: HttpRequest, action: str) -> HttpResponse:
    """GET asks for confirmation. POST performs the action, and needs a stamp for each target."""
    if action not in ACTIONS:
        raise Http404
    if not is_permitted(request, action):
        raise PermissionDenied
    posted = request.method == "POST"
    given = request.POST if posted else request.GET
    refs, stamps = list(map(printable, given.getlist("ref"))), given.getlist("stamp")
    more = {"intent": printable(given["intent"])} if given.get("intent") and action in ("retry", "skip") else {}
    if action == "erase" and given.get("person"):
        return _erase_person(site, request, printable(given["person"].strip()), stamps)
    if not 0 < len(refs) == len(stamps) <= (MAX_BULK if posted and action in BULK else 1):
        return HttpResponseBadRequest("Send one stamp with each ref. Only a bulk action takes several refs.")
    if len(refs) > 1:
        return _in_bulk(site, request, action, list(map(Target, refs, stamps, refs)))
    try:
        diagnosis = Diagnosis(Situation.at(refs[0]), request.user)
    except Refused as refusal:
        raise Http404 from refusal
    data = request.POST if posted else None
    form_class = {"record_receipt": ReceiptForm, "move": MoveForm}.get(action, ReasonForm)
    form = RepairForm(diagnosis, data) if action == "repair" else form_class(data)
    back = site.url("instance_by_ref", ref=refs[0])
    if _perform(request, action, form, refs[0], stamps[0], more):
        return HttpResponseRedirect(site.url("instance_changelist") if action in ("purge", "erase") else back)
    target = Target(refs[0], stamps[0], str(diagnosis))
    return _confirm(site, request, action, form, [target], back=back, more=more, situation=diagnosis.situation)


def bulk(action: str, ref: str = "ref") -> Callable[..., HttpResponse | None]:
    """An entry for a list's menu of actions. `ref` is the lookup from the list's rows to their instances' refs."""

    @admin.action(description=ACTIONS[action].label, permissions=[action])
    def ask(site: ReadOnlyAdmin, request: HttpRequest, rows: QuerySet[Any]) -> HttpResponse | None:
        refs = list(rows.order_by().values_list(ref, flat=True)[: MAX_BULK + 1])
        if len(refs) > MAX_BULK:
            site.message_user(request, _("Select no more than %d at a time.") % MAX_BULK, messages.ERROR)
            return None
        targets = list(_eligible(request, action, dict.fromkeys(refs)))
        if left_out := len(set(refs)) - len(targets):
            warning = _("Left out, because this action does not apply or needs a separate decision: %d.") % left_out
            site.message_user(request, warning, messages.WARNING)
        return _confirm(site, request, action, ReasonForm(), targets, back=request.get_full_path()) if targets else None

    ask.__name__ = action
    return ask


def _eligible(request: HttpRequest, action: str, refs: Iterable[str]) -> Iterable[Target]:
    for ref in refs:
        with suppress(Refused):  # it was deleted meanwhile
            diagnosis = Diagnosis(Situation.at(ref), request.user)
            if action in diagnosis.available_actions() and not _needs_decision(action, diagnosis.situation):
                yield Target(ref, diagnosis.situation.stamp, str(diagnosis))


def _needs_decision(action: str, situation: Situation) -> bool:
    """Whether resuming would leave an effect's outcome unknown, or overwrite a subject's column."""
    head, claim = situation.head, situation.claim
    return action == "resume" and bool((claim and claim.receipt is None) or (head and head.parked == "subject"))


def _in_bulk(site: ReadOnlyAdmin, request: HttpRequest, action: str, targets: list[Target]) -> HttpResponse:
    form, back = ReasonForm(request.POST), site.url("instance_changelist")
    if not form.is_valid():
        return _confirm(site, request, action, form, targets, back=back)
    done = 0
    for target in targets:
        try:
            ACTIONS[action].service(target.ref, actor=request.user, token=target.stamp, **form.cleaned_data)
            done += 1
        except Refused as refusal:
            messages.error(request, f"{target.ref}: {_(refusal.detail)}")
    outcome = {"action": ACTIONS[action].label, "done": done, "all": len(targets)}
    messages.info(request, _("%(action)s: done for %(done)d of %(all)d.") % outcome)
    return HttpResponseRedirect(back)


def _erase_person(site: ReadOnlyAdmin, request: HttpRequest, term: str, stamps: list[str]) -> HttpResponse:
    posted = request.method == "POST"
    if posted and not stamps:
        return HttpResponseBadRequest("Send the stamp from the confirmation page with the person.")
    # A key is never looked up as a username, or a user who chose it as a name would be erased by mistake.
    person = Actor.from_key(term if posted or ":" in term or "key" in request.GET else people.keys(term)[0])
    stamp = stamps[0] if posted else ops.stamp(person)
    form, back = ReasonForm(request.POST if posted else None), site.url("instance_changelist")
    if _perform(request, "erase", form, person, stamp, {}):
        return HttpResponseRedirect(back)
    facts = {
        "name": people.names([person.key])[person.key],
        "key": person,
        "count": len(instances.tokens_owned_by(person.key)),
    }
    name = _(
        "The instances that %(name)s (%(key)s) owns, of which there are %(count)d, and their personal data in others"
    )
    target = Target(person.key, stamp, name % facts)
    return _confirm(site, request, "erase", form, [target], back=back, more={"person": person.key})


def _perform(request: HttpRequest, action: str, form: ReasonForm, ref: Any, stamp: str, more: dict[str, str]) -> bool:
    """Perform the action and return True, or add the refusal to the form's errors and return False."""
    if not form.is_valid():
        return False
    try:
        ACTIONS[action].service(ref, actor=request.user, token=stamp, **form.cleaned_data, **more)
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


class BulkActionAdmin(ReadOnlyAdmin):
    """A list whose menu holds the `bulk` actions that the operator may perform."""

    has_pause_permission = staticmethod(partial(is_permitted, action="pause"))
    has_resume_permission = staticmethod(partial(is_permitted, action="resume"))
    has_retry_permission = staticmethod(partial(is_permitted, action="retry"))
    has_purge_permission = staticmethod(partial(is_permitted, action="purge"))
