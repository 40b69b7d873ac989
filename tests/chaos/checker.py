"""Compares what the clients, the handlers and the gateways logged with the tables. It imports none of the engine."""

import json
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from itertools import pairwise

import psycopg
from psycopg.rows import namedtuple_row

from tests.chaos import journal
from tests.chaos.families.checker import families

LIMIT = 2  # of the handler of Limited
# Seconds. A Celery worker polls once a second, and a job that must run alone holds others back for a second more.
MAX_WAIT = 3
# Answers after which a write may or may not have happened.
OPEN = {"lost", "internal-error", "delivery-failed", "effect-in-progress", "parked"}
# The refusals that these clients can earn, by chart and service.
EARNED = {
    "tally advance": {"guard-failed", "rolled-back"},
    "offer advance": {"no-transition"},
    "trip advance": {"no-transition"},
    **{f"{chart} autosave": {"conflict"} for chart in ("keyed", "blind")},
    **{f"{chart} send": {"effect-failed", "no-transition"} for chart in ("keyed", "blind")},
}
UNFINISHED = """
    SELECT chart, id, 'an intent' FROM motive_django_instance head WHERE number IN (
        SELECT instance_id FROM motive_django_outboxintent GROUP BY instance_id HAVING NOT bool_or(exhausted))
    UNION ALL SELECT chart, id, 'a message' FROM motive_django_instance WHERE parked IS NULL AND number IN (
        SELECT instance_id FROM motive_django_message WHERE due_at IS NOT NULL)
    UNION ALL SELECT chart, id, 'a claim' FROM motive_django_instance WHERE parked IS NULL AND (
        claim_due IS NOT NULL OR number IN (SELECT instance_id FROM motive_django_effectclaim WHERE NOT spent))
"""


class Evidence:
    def __init__(self, database_url, folder, charges):
        self.charges = charges
        with psycopg.connect(database_url, row_factory=namedtuple_row) as db:
            db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            heads, diary, self.claims, self.failures = (
                db.execute(f"SELECT * FROM motive_django_{table}").fetchall()
                for table in ("instance", "diaryentry ORDER BY instance_id, position", "effectclaim", "failure")
            )
            outbox = db.execute("SELECT * FROM motive_django_outboxintent").fetchall()
            self.deferred = db.execute("SELECT * FROM motive_django_message WHERE deferred_at IS NOT NULL").fetchall()
            self.unfinished = db.execute(UNFINISHED).fetchall()
        # After the tables, so that an intent which has left the outbox is in the log.
        self.attempts = journal.read(folder, "deliveries")
        self.operations = journal.read(folder, "operations")
        self.stalls = journal.read(folder, "stalls")
        self.waits = Counter()  # for how long each piece of work was due while a worker could have taken it
        for look in journal.read(folder, "waits"):
            # Only the oldest of each kind counts. Those behind it wait their turn in a queue that may well be moving.
            oldest = {(table, name): (table, name, *more) for table, name, *more in reversed(look["work"])}
            # A prefork process starts no job while its task waits for the last of its slice, which we cannot see.
            takeable = [work for work in oldest.values() if work[0] != "job" or look["able"] != ["prefork"]]
            self.waits.update(dict.fromkeys(takeable, look["seconds"]))
        self.heads = {head.id: head for head in heads}
        self.contexts = {head.id: json.loads(head.context) for head in heads}
        ids = {head.number: head.id for head in heads}
        self.waiting = {(ids[row.instance_id], row.position, row.name): row.exhausted for row in outbox}
        self.diaries, self.steps = defaultdict(list), defaultdict(list)  # by instance, and by operation
        self.intents = {}  # the time of each committed intent
        for row in diary:
            id, data = ids[row.instance_id], json.loads(row.payload)
            self.diaries[id].append(row)
            self.steps[id if row.event == "start" else data.get("op")].append(row)
            for name in data.get("intents", ["Plain"] * (row.to_state in ("Paid", "Expired"))):
                self.intents[id, row.position, name, data.get("op", "")] = row.at.timestamp()
        self.deliveries = defaultdict(list)  # in the order of their first arrival
        for attempt in self.attempts:
            if not attempt["error"]:
                self.deliveries[intent_of(attempt)].append(attempt)


def intent_of(attempt):
    return attempt["id"], attempt["position"], attempt["name"], attempt["op"]


def writes(seen):
    dropped = {json.loads(failure.content).get("op") for failure in seen.failures if failure.kind == "dropped"}
    for operation in seen.operations:
        op, service, answers = operation["op"], operation["service"], set(operation["answers"])
        steps, refusals = seen.steps.get(op, []), answers - OPEN - {"ok"}
        applied = op in seen.contexts.get(operation["id"], {}).get("notes", ()) if service == "autosave" else len(steps)
        if "ok" in answers and not applied and (op not in dropped or operation["valid"]):
            yield "acknowledged write lost", operation
        if answers == refusals and applied:
            yield "refused write applied", operation
        if applied + (op in dropped) > 1:
            yield "request applied twice", operation
        if service != "autosave" and set(operation["positions"]) - {step.position for step in steps}:
            yield "acknowledged at another position", operation
        if refusals - EARNED.get(f"{operation['chart']} {service}", set()):
            yield "refused for no reason", operation
        if operation["due"] and any(step.at < datetime.fromisoformat(operation["due"]) for step in steps):
            yield "message applied early", operation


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


def intents(seen):
    keys, owners = defaultdict(set), defaultdict(set)
    for attempt in seen.attempts:
        keys[intent_of(attempt)].add(attempt["key"])
        owners[attempt["key"]].add(intent_of(attempt))
    undelivered = seen.intents.keys() - seen.deliveries.keys()
    yield from (("committed intent lost", intent) for intent in undelivered if intent[:3] not in seen.waiting)
    yield from (("uncommitted intent delivered", intent) for intent in keys if intent not in seen.intents)
    yield from (("intent under two keys", intent) for intent, used in keys.items() if len(used) > 1)
    yield from (("two intents under one key", key) for key, sharing in owners.items() if len(sharing) > 1)
    latest = {}
    for id, position, name, op in seen.deliveries:
        if name in ("Flaky", "Ordered"):  # a step that emits both emits them in this order
            if (position, name) < latest.get(id, (0, "")):
                yield "ordered intent overtaken", (id, position, name, op)
            latest[id] = position, name


def fences(seen):
    """An attempt that failed after its lease had ended no longer held the row, so it must leave no record."""
    recorded = {failure.detail.rpartition(" ")[2] for failure in seen.failures}
    for attempt in seen.attempts:
        if attempt.get("lease_ended") and attempt["error"] in recorded:
            yield "lapsed worker overwrote its successor", attempt


def limits(seen):
    """A run that was suspended has lost its place with its lease, so it does not count."""

    def was_suspended(run):
        resumed = (stall["until"] for stall in seen.stalls if stall["pid"] == run["pid"])
        return any(run["began"] - 0.5 < moment < run["at"] for moment in resumed)

    runs = [run for run in seen.attempts if run["name"] == "Limited" and not was_suspended(run)]
    running = 0
    for moment, change in sorted([(run["began"], 1) for run in runs] + [(run["at"], -1) for run in runs]):
        running += change
        if change > 0 and running > LIMIT:
            yield "limit passed", (moment, running)


def starvation(seen):
    for (table, *work), seconds in seen.waits.most_common():
        if seconds > MAX_WAIT:
            yield f"{table} starved", (*work, round(seconds, 1))


def payments(seen):
    claimed = {claim.key for claim in seen.claims if not claim.spent}
    flagged = {failure.target for failure in seen.failures if failure.open}
    charged = defaultdict(list)
    for charge in seen.charges:
        id = charge["reference"]
        charged[id].append(charge["id"])
        shown = charge["key"] in flagged or (seen.heads[id].parked and charge["key"] in claimed)
        if seen.contexts[id]["receipt"] != charge["id"] and not shown:
            yield "charge that nobody sees", charge
    yield from (("charged twice", id) for id, charges in charged.items() if len(charges) > 1)
    for id, head in seen.heads.items():
        if head.state in ("Paid", "Travelling", "Arrived") and seen.contexts[id]["receipt"] not in charged[id]:
            yield "paid with no charge", id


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


def leftovers(seen):
    yield from (("stuck with no status", tuple(row)) for row in seen.unfinished)
    yield from (("intent out of attempts", intent) for intent, exhausted in seen.waiting.items() if exhausted)
    # These charts give cause for only one hold: a charge whose gateway can be neither asked nor retried.
    for id, head in seen.heads.items():
        if head.quarantined or (head.parked and (head.chart, head.parked) != ("blind", "effect")):
            yield "held for no reason", (id, head.parked, head.quarantined)


def violations(seen):
    """The examples of each kind of violation."""
    found = defaultdict(list)
    for rule in (writes, heads, intents, fences, limits, starvation, payments, timers, families, leftovers):
        for kind, example in rule(seen):
            found[kind].append(example)
    return dict(found)
