"""Each committed intent is delivered, under its handler's options, and no kind of work starves."""

from collections import Counter, defaultdict

LIMIT = 2  # of the handler of Limited
RATE = 4  # starts a second, of the handler of Rated
STUCK = ("StuckMail", "StuckText", "StuckUpload", "StuckPrint")  # the handlers that hang together
START_SECONDS = 0.5  # that a busy machine may take from the start of a run to the handler's first line
OVERDUE_SECONDS = 6  # a run with a timeout of 0.2 seconds that still goes on by then was not timed out
# Seconds of a core. A Celery worker polls once a second, and a job that must run alone holds others back for another.
MAX_WAIT = 3


def intents(seen):
    keys, owners = defaultdict(set), defaultdict(set)
    for attempt in seen.attempts:
        keys[attempt["intent"]].add(attempt["key"])
        owners[attempt["key"]].add(attempt["intent"])
    undelivered = seen.intents.keys() - seen.deliveries.keys() - seen.skipped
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


def _runs(seen, name):
    """A run that was suspended has lost its place with its lease, so it does not count."""
    runs = [run for run in seen.attempts if run["name"] == name and "began" in run]
    return [run for run in runs if not seen.was_suspended(run["pid"], run["began"] - START_SECONDS, run["at"])]


def limits(seen):
    running, runs = 0, _runs(seen, "Limited")
    for moment, change in sorted([(run["began"], 1) for run in runs] + [(run["at"], -1) for run in runs]):
        running += change
        if change > 0 and running > LIMIT:
            yield "limit passed", (moment, running)


def rates(seen):
    starts = sorted(run["began"] for run in _runs(seen, "Rated"))
    for first, one_too_many in zip(starts, starts[RATE:], strict=False):
        if one_too_many - first < 1 - START_SECONDS:
            yield "rate passed", (first, one_too_many)


def timeouts(seen):
    for name, kind in (("Hanging", "plain handler not given up"), ("HangingAwaited", "async handler not cancelled")):
        for run in _runs(seen, name):
            # A worker cannot store a time-out while the database takes no writes.
            is_overdue = run["at"] - run["began"] >= OVERDUE_SECONDS and not run.get("lease_ended")
            if is_overdue and not seen.was_down("postgres", run["began"], run["at"]):
                yield kind, run


def waits(looks):
    """For how long each piece of work was due while a worker could have taken it, in seconds of a core."""
    found = Counter()
    for look in looks:
        # Only the oldest of each kind counts. Those behind it wait their turn in a queue that may well be moving.
        oldest = {(table, name): (table, name, *more) for table, name, *more in reversed(look["work"])}
        # A prefork process starts no job while its task waits for the last of its slice, which we cannot see.
        takeable = [work for work in oldest.values() if work[0] != "job" or look["able"] != ["prefork"]]
        found.update(dict.fromkeys(takeable, look["seconds"] * look["share"]))
    return found


def starvation(seen):
    for (table, *work), seconds in waits(seen.looks).most_common():
        if seconds > MAX_WAIT:
            yield f"{table} starved", (*work, round(seconds, 1))


RULES = intents, fences, limits, rates, timeouts, starvation
