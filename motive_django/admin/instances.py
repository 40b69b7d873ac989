"""The overview, the list of instances, and the page of one instance."""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import zip_longest
from operator import or_
from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.db.transaction import non_atomic_requests
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy as _

from motive_django.admin import people
from motive_django.admin.actions import BULK, BulkActionAdmin, act, bulk, button, is_permitted
from motive_django.admin.diagnosis import Diagnosis
from motive_django.admin.lists import ReadOnlyAdmin
from motive_django.admin.privacy import Visibility, fields_of
from motive_django.admin.work_lists import purpose
from motive_django.chart import codec, drawing, registry
from motive_django.chart.definition import SYSTEM
from motive_django.chart.errors import MotiveError, Refused, printable
from motive_django.models import DiaryEntry, Instance
from motive_django.services.ops.common import Situation
from motive_django.services.step.quarantine import unsealed
from motive_django.services.workers import health
from motive_django.stores import Head, children, diary, failures, messages, outbox, snapshot_store, sql
from motive_django.stores.queries import counts
from motive_django.stores.queries.counts import Status

ATTENTION = "attention"
COUNTED = 500  # the overview stops counting each status here, since it reads every row that it counts
MAX_PARTS = 20  # a filter that covers up to this many stored states makes one query for each
ROWS = 20  # the most rows that each section of an instance's page shows
STATUSES = {
    Status.QUARANTINED: _("quarantined"),
    Status.PARKED: _("parked"),
    Status.FAULTED: _("faulted"),
    Status.RECOVERING: _("recovering"),
    Status.RUNNING: _("running"),
}


class StatusFilter(admin.SimpleListFilter):
    title = _("status")
    parameter_name = "status"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [(ATTENTION, _("needs attention")), *((status.value, name) for status, name in STATUSES.items())]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        wanted = self.value()
        if wanted == ATTENTION:
            return queryset.filter(counts.needs_attention(sql.now()))
        return counts.by_status(queryset, sql.now()).get(wanted, queryset.none()) if wanted else queryset


class ChartFilter(admin.SimpleListFilter):
    title = _("chart")
    parameter_name = "chart"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, name) for name in sorted({chart for chart, _state in counts.configurations()})]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(chart=printable(chart)) if (chart := self.value()) else queryset


class StateFilter(admin.SimpleListFilter):
    """Matches the states that are stored, so it also finds those that the chart no longer has."""

    title = _("state")
    parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        chosen = request.GET.get("chart") or self.value()
        return [(name, name) for name in sorted(set().union(*_stored_states(request).values()))] if chosen else []

    def has_output(self) -> bool:
        return bool(self.lookup_choices or self.value())

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(reduce(or_, _state_conditions(request), Q(pk__in=[]))) if self.value() else queryset


class InstanceAdmin(BulkActionAdmin):
    list_display = ["__str__", "status", "states", "owner_name", "position", "updated_at"]
    list_filter = [StatusFilter, ChartFilter, StateFilter]
    search_fields = ["id", "ref", "owner"]
    search_help_text = _("A whole id, ref, username or owner's key.")
    actions = [bulk(action) for action in BULK]

    def get_urls(self) -> list[URLPattern]:
        # A bulk action or an erasure locks one instance at a time. In one transaction it could deadlock.
        acting = non_atomic_requests(sql.alias())(partial(act, self))
        return [
            path("overview/", self.admin_site.admin_view(self.overview), name="motive_django_instance_overview"),
            path("case/", self.admin_site.admin_view(self.by_ref), name="motive_django_instance_by_ref"),
            path("act/<action>/", self.admin_site.admin_view(acting), name="motive_django_instance_act"),
            *super().get_urls(),
        ]

    def parts(self, request: HttpRequest, rows: QuerySet[Any]) -> list[QuerySet[Any]]:
        status = request.GET.get("status")
        if status in (Status.FAULTED, Status.RECOVERING):
            return [rows.order_by()]
        if status in STATUSES:
            return [rows.order_by("-number")] if status != Status.RUNNING else _in_index_order(request, rows)
        found = counts.by_status(rows.order_by("-number"), sql.now())
        joined = [found[Status.FAULTED].order_by(), rows.filter(counts.has_open_record()).order_by()]
        urgent = [found[Status.QUARANTINED], found[Status.PARKED], *joined]
        return urgent if status == ATTENTION else urgent + _in_index_order(request, rows)

    def fetch(self, request: HttpRequest, rows: QuerySet[Any]) -> list[Any]:
        has_record = counts.has_open_record()
        found = list(counts.with_status(rows.defer("context", "memory"), sql.now()).annotate(has_record=has_record))
        names = people.names(row.owner for row in found)
        for row in found:
            row.owner_name = names[row.owner]
        return found

    def matching(self, term: str) -> Q:
        return Q(id=term) | Q(ref=term) | Q(owner__in=people.keys(term))

    def show(self, request: HttpRequest, row: Instance) -> HttpResponse:
        return _instance_page(self, request, row.ref)

    def by_ref(self, request: HttpRequest) -> HttpResponse:
        self.require_view(request)
        return _instance_page(self, request, printable(request.GET.get("ref", "")))

    def overview(self, request: HttpRequest) -> HttpResponse:
        self.require_view(request)
        report = health.report(COUNTED)
        charts = []
        for name, totals in report.statuses.items():
            if groups := [group for group in report.states if group.chart == name]:
                # The running instances are the remainder, so their number is inexact if another count hit the limit.
                cut = {status for status in STATUSES if report.total(status) >= report.limit} - {Status.RUNNING}
                inexact = bool(cut) or any(group.estimated for group in groups)
                cells = [(s.value, totals[s], s in cut, inexact and s == Status.RUNNING) for s in STATUSES]
                charts.append({"name": name, "known": name in registry.charts, "cells": cells, "groups": groups})
        context = {"report": report, "charts": charts, "statuses": STATUSES.values()}
        return self.render(
            request, "overview", title=_("Overview"), may_erase=is_permitted(request, "erase"), **context
        )

    @admin.display(description=_("status"))
    def status(self, row: Any) -> str:
        causes = {Status.PARKED: row.get_parked_display(), Status.QUARANTINED: row.get_quarantined_display()}
        note = causes.get(row.status) or (_("A record waits for an operator.") if row.has_record else "")
        return format_html('<span class="motive-status {}">{}</span> {}', row.status, STATUSES[row.status], note)

    @admin.display(description=_("state"))
    def states(self, row: Instance) -> str:
        return row.state.replace(",", ", ")

    @admin.display(description=_("owner"))
    def owner_name(self, row: Any) -> str:
        return str(row.owner_name)


def _in_index_order(request: HttpRequest, rows: QuerySet[Instance]) -> list[QuerySet[Instance]]:
    """All rows, in the order of an index. By number alone, finding those of an old chart or state would be slow."""
    if request.GET.get("state") and 0 < len(chosen := _state_conditions(request)) <= MAX_PARTS:
        return [rows.filter(one).order_by("-number") for one in chosen]
    return [rows.order_by(*(["-state"] if request.GET.get("chart") else []), "-number")]


def _stored_states(request: HttpRequest) -> dict[tuple[str, str], set[str]]:
    """The stored states of the chosen chart, or of all, and the names that are active in each."""
    chosen = request.GET.get("chart")
    return {key: _active_names(*key) for key in counts.configurations() if not chosen or chosen == key[0]}


def _state_conditions(request: HttpRequest) -> list[Q]:
    wanted = set(request.GET["state"].split(","))
    return [Q(chart=chart, state=state) for (chart, state), names in _stored_states(request).items() if names >= wanted]


def _active_names(chart: str, state: str) -> set[str]:
    """The names of the stored leaf states, and of their ancestors if the chart still has them."""
    machine, leaves = registry.find(chart), state.split(",")
    known = [machine.nodes[leaf] for leaf in leaves if machine and leaf in machine.nodes]
    return {*leaves, *(ancestor.name for node in known for ancestor in node.ancestors[:-1])}


def _instance_page(site: ReadOnlyAdmin, request: HttpRequest, ref: str) -> HttpResponse:
    """It also shows a claim of `run_once`, and the records of a deleted instance."""
    try:
        situation = Situation.at(ref)
    except Refused:
        situation = Situation(ref, None)
    diagnosis, head, claim = Diagnosis(situation, request.user), situation.head, situation.claim
    visibility = diagnosis.visibility
    records = list(dict.fromkeys([*failures.waiting(ref)[:ROWS], *failures.of_ref(ref)[:ROWS]]))
    if not (head or claim or records):
        raise Http404
    advice, target = diagnosis.advice(), {"ref": ref, "stamp": situation.stamp}
    buttons = {action: button(site, request, action, **target) for action in diagnosis.available_actions()}
    context: dict[str, Any] = {
        "title": str(diagnosis),
        "diagnosis": diagnosis,
        "head": head,
        "advice": advice,
        "advised": [buttons.pop(action) for action in advice.actions if action in buttons],
        "others": [other for other in buttons.values() if other["url"]],
        "claim": claim,
        "receipt": claim and visibility.text(claim.receipt),
        "records": [visibility.record(record) for record in records],
        "rows": ROWS,
    }
    if head:
        context |= _snapshot(diagnosis) | _family(request, head)
        context |= _work(site, request, visibility, head, target) | _diary(request, visibility, head)
        if head.owner != SYSTEM.key:
            context["erase_owner"] = button(site, request, "erase", person=head.owner, key="1")["url"]
    entries = context["records"] + context.get("steps", [])
    names = people.names([*(entry["row"].actor for entry in entries), head.owner if head else ""])
    for entry in entries:
        entry["actor"] = names[entry["row"].actor]
    return site.render(request, "instance", owner=head and names[head.owner], **context)


def _snapshot(diagnosis: Diagnosis) -> dict[str, Any]:
    visibility, cause = diagnosis.visibility, diagnosis.problem and diagnosis.problem.__cause__
    found = {
        "fields": [(name, visibility.value(name, value)) for name, value in (diagnosis.fields or {}).items()],
        "raw": visibility.text(diagnosis.text) if diagnosis.fields is None else "",
        "cause": cause and visibility.cause(cause),
    }
    try:
        # Graphviz escapes the chart's names, and the stored state only chooses among them.
        return found | {"drawing": diagnosis.machine and mark_safe(drawing.svg(diagnosis.machine, diagnosis.state))}
    except MotiveError as error:
        return found | {"no_drawing": error}


def _family(request: HttpRequest, head: Head) -> dict[str, Any]:
    after = _number(request, "children_after", 0)
    rows = children.page(head.number, after, ROWS + 1)
    listed = [
        {"key": key, "chart": chart, "ref": ref, "state": state.replace(",", ", "), "done": done}
        for _place, key, chart, ref, state, done in rows[:ROWS]
    ]
    return {
        "parent": head.parent and snapshot_store().read({"ref": head.parent}),
        "children": listed,
        "children_after": after,
        "later_children": rows[ROWS - 1][0] if len(rows) > ROWS else None,
    }


def _work(
    site: ReadOnlyAdmin, request: HttpRequest, visibility: Visibility, head: Head, target: dict[str, str]
) -> dict[str, Any]:
    intents, errands = [], []
    for row in outbox.first_rows(head.number, ROWS):
        offered = ("retry", "skip") if row.troubled and not row.fence else ("skip",)
        buttons = [button(site, request, action, intent=row.key, **target) for action in offered]
        # An activity's payload is a copy of the context.
        shown = {"row": row, "payload": "" if row.state else visibility.text(row.payload), "buttons": buttons}
        if outbox.is_intent(row.name):
            intents.append(shown)
        else:  # news must arrive, and an effect is skipped as a message
            errands.append(shown | {"purpose": purpose(row), "may_skip": row.name.startswith(outbox.TOLD)})
    queued = [
        {"row": row, "payload": "" if row.kind in ("timer", "news") else visibility.text(row.payload)}
        for row in messages.first_rows(head.number, ROWS)
    ]
    return {"intents": intents, "errands": errands, "has_more": len(intents + errands) >= ROWS, "queued": queued}


def _number(request: HttpRequest, name: str, default: int) -> int:
    wanted = request.GET.get(name, "")
    return int(wanted) if wanted.isdecimal() and len(wanted) < 19 else default


def _diary(request: HttpRequest, visibility: Visibility, head: Head) -> dict[str, Any]:
    through = min(_number(request, "through", head.position), head.position)
    rows = diary.last_steps(head.number, through, ROWS + 1)
    copies = [row.context and fields_of(unsealed(row.context)) for row in rows]
    steps = [
        {
            "row": row,
            "payload": visibility.text(row.payload),
            "receipt": visibility.text(row.receipt),
            "changes": list(_changes(visibility, row, before, after)),
        }
        for row, after, before in zip_longest(rows, copies, copies[1:])
    ]
    more = len(rows) > ROWS
    return {
        "steps": steps[:ROWS],
        "older": rows[-1].position if more else None,
        "newer": through + ROWS if through < head.position else None,
        "pruned": not more and (not rows or rows[-1].position > 1),
    }


def _changes(visibility: Visibility, row: DiaryEntry, before: Any, after: Any) -> Iterator[tuple[str, str, str]]:
    """Each field that a step changed, with its old and new value."""
    if not after or not (before or row.position == 1):
        return
    before = before or {}
    for name in after | before:
        if name not in before or name not in after or not codec.same(before[name], after[name]):
            old = visibility.value(name, before[name]) if name in before else ""
            yield name, old, visibility.value(name, after[name]) if name in after else str(_("(removed)"))
