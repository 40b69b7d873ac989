"""The page of one instance, or of a ref that has none: a claim of `run_once`, or records that outlived theirs."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.utils.safestring import mark_safe
from django.utils.translation import gettext as _

from motive_django.admin import actions, people
from motive_django.admin.diagnosis import Diagnosis
from motive_django.admin.lists import ReadOnlyAdmin
from motive_django.admin.privacy import Visibility, fields_of, unsealed
from motive_django.chart import codec, drawing
from motive_django.chart.definition.actors import SYSTEM
from motive_django.chart.errors import MotiveError, Refused
from motive_django.models import DiaryEntry
from motive_django.services.ops.common import Situation
from motive_django.stores import Head, counts, diary, failures, messages, outbox

ROWS = 20  # of each kind


def show(site: ReadOnlyAdmin, request: HttpRequest, ref: str) -> HttpResponse:
    try:
        situation = Situation.at(ref)
    except Refused:
        situation = Situation(ref, None)
    case, head, claim = Diagnosis(situation, request.user), situation.head, situation.claim
    records = list(dict.fromkeys([*failures.waiting(ref)[:ROWS], *failures.of_ref(ref)[:ROWS]]))
    if not (head or claim or records):
        raise Http404
    status = head and ("quarantined" if case.is_unreadable else counts.status_of(head.number, head.now))
    verdict, aim = case.verdict(status), {"ref": ref, "stamp": situation.stamp}
    buttons = {action: actions.button(site, request, action, **aim) for action in case.offers()}
    context: dict[str, Any] = {
        "title": str(case),
        "case": case,
        "head": head,
        "status": status,
        "verdict": verdict,
        "mends": [buttons.pop(action) for action in verdict.mends if action in buttons],
        "others": [button for button in buttons.values() if button["url"]],
        "claim": claim,
        "receipt": claim and case.visibility.text(claim.receipt),
        "records": [case.visibility.record(record) for record in records],
        "rows": ROWS,
    }
    if head:
        context |= (
            _snapshot(case) | _work(site, request, case.visibility, head, aim) | _diary(request, case.visibility, head)
        )
        if head.owner != SYSTEM.key:
            context["erase_owner"] = actions.button(site, request, "erase", person=head.owner, key="1")["url"]
    acts = context["records"] + context.get("steps", [])
    names = people.names([*(act["row"].actor for act in acts), head.owner if head else ""])
    for act in acts:
        act["actor"] = names[act["row"].actor]
    return site.render(request, "instance", owner=head and names[head.owner], **context)


def _snapshot(case: Diagnosis) -> dict[str, Any]:
    visibility, cause = case.visibility, case.problem and case.problem.__cause__
    found = {
        "fields": [(name, visibility.value(name, value)) for name, value in (case.fields or {}).items()],
        "raw": visibility.text(case.text) if case.fields is None else "",
        "cause": cause and visibility.cause(cause),
    }
    try:
        # Graphviz escapes the chart's names, and the stored state only chooses among them.
        return found | {"drawing": case.machine and mark_safe(drawing.svg(case.machine, case.state))}
    except MotiveError as error:
        return found | {"no_drawing": error}


def _work(
    site: ReadOnlyAdmin, request: HttpRequest, visibility: Visibility, head: Head, aim: dict[str, str]
) -> dict[str, Any]:
    intents = []
    for row in outbox.first_rows(head.number, ROWS):
        offered = ("retry", "skip") if row.troubled and not row.fence else ("skip",)
        buttons = [actions.button(site, request, action, intent=row.key, **aim) for action in offered]
        # An activity's payload is a copy of the context.
        intents.append({"row": row, "payload": "" if row.state else visibility.text(row.payload), "buttons": buttons})
    mail = messages.first_rows(head.number, ROWS)
    queued = [{"row": row, "payload": "" if row.kind == "timer" else visibility.text(row.payload)} for row in mail]
    return {"intents": intents, "queued": queued}


def _diary(request: HttpRequest, visibility: Visibility, head: Head) -> dict[str, Any]:
    wanted = request.GET.get("through", "")
    through = min(int(wanted), head.position) if wanted.isdecimal() and len(wanted) < 19 else head.position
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
    if not after or not (before or row.position == 1):
        return
    for name, value in after.items():
        if name not in (before or {}):
            yield name, "", visibility.value(name, value)
        elif not codec.same(before[name], value):
            yield name, visibility.value(name, before[name]), visibility.value(name, value)
    yield from (
        (name, visibility.value(name, before[name]), _("(removed)")) for name in before or () if name not in after
    )
