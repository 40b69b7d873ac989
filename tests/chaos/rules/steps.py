"""Each acknowledged write is there once, no refused one is, and each head agrees with its diary."""

import json
from datetime import datetime, timedelta
from itertools import pairwise

# Answers after which a write may or may not have happened.
OPEN = {"lost", "internal-error", "delivery-failed", "effect-in-progress", "parked"}
# The refusals that these clients can earn, by chart and service.
EARNED = {
    "tally advance": {"guard-failed"},
    "offer advance": {"no-transition"},
    "backer advance": {"version-mismatch"},  # from the web processes, which are old
    "trip advance": {"no-transition"},
    **{f"{chart} autosave": {"conflict"} for chart in ("keyed", "blind")},
    **{f"{chart} send": {"effect-failed", "no-transition"} for chart in ("keyed", "blind")},
}
# An operator acts on what they saw a moment ago.
OUTDATED = ("resume", "retry", "skip", "record_receipt", "release_claim")
DELETING = ("discard", "purge", "erase")


def writes(seen):
    dropped = {failure.request_id for failure in seen.failures if failure.kind == "dropped"}
    # Nothing is left to say how their earlier writes went.
    deleted = {one["id"] for one in seen.operations if one["service"] in DELETING} - seen.heads.keys()
    for operation in seen.operations:
        op, service, body, answers = (operation[name] for name in ("op", "service", "body", "answers"))
        if service == "tamper" or (operation["id"] in deleted and service not in DELETING):
            continue
        steps, applied, refusals = seen.steps.get(op, []), seen.times_applied(operation), set(answers) - OPEN - {"ok"}
        if "ok" in answers and not applied and (op not in dropped or body["data"]["valid"]):
            yield "acknowledged write lost", operation
        if set(answers) == refusals and applied:
            yield "refused write applied", operation
        if applied + (op in dropped) > 1:
            yield "request applied twice", operation
        if service != "autosave" and set(operation["positions"]) - {step.position for step in steps}:
            yield "acknowledged at another position", operation
        if refusals - _earned(operation, seen):
            yield "refused for no reason", operation
        if "at" in body and any(step.at < datetime.fromisoformat(body["at"]) for step in steps):
            yield "message applied early", operation


def _earned(operation, seen):
    if not operation["entitled"]:
        return {"not-found", "forbidden"}
    if operation["service"] in OUTDATED:
        return {"conflict"}
    earned = {"rolled-back", *EARNED.get(f"{operation['chart']} {operation['service']}", ())}
    head = seen.heads.get(operation["id"])
    # A finished instance cannot be paused, and one that has been erased since may have been finished.
    return earned | {"conflict"} if operation["service"] == "pause" and (head is None or head.done) else earned


def tally_of(rows):
    return {"count": len(rows) - 1, "last": json.loads(rows[-1].payload).get("op", "")}


def heads(seen):
    for id, head in seen.heads.items():
        rows = seen.diaries[id]
        if [row.position for row in rows] != list(range(1, head.position + 1)):
            yield "gap in positions", id
        elif any(one.to_state != following.from_state for one, following in pairwise(rows)):
            yield "step from another state", id
        elif rows[-1].to_state != head.state:
            yield "head and diary disagree", id
        elif head.chart == "tally" and seen.contexts[id] != tally_of(rows):
            yield "context and diary disagree", id


def timers(seen):
    for id, head in seen.heads.items():
        if head.chart == "offer":
            start, *later = seen.diaries[id]
            due = start.at + timedelta(seconds=seen.contexts[id]["seconds"])
            if not later:
                yield "timer lost", id
            elif later[0].to_state == "Expired" and later[0].at < due:
                yield "timer fired early", id
            elif later[0].to_state != "Expired" and later[0].at > due:
                yield "expired offer accepted", id
            elif head.state in ("Preparing", "Packing"):
                yield "activity lost", id


RULES = writes, heads, timers
