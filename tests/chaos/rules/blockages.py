"""While several handlers hang or a table is locked, other work goes on. Afterwards the work that waited is done."""

from tests.chaos.rules.handlers import MAX_WAIT

# Seconds of a core. A worker lends a thread only after its own have been on their runs for 2 seconds.
PATIENCE = MAX_WAIT + 2
TICKS = 12  # of each clock


def independence(seen):
    """A blockage lasts until a probe that began in it is through, or until the probes have waited for PATIENCE."""
    timers = [
        {"what": "timer", "began": seen.contexts[id]["began"], "at": row.at.timestamp()}
        for id, head in seen.heads.items()
        for row in seen.diaries[id]
        if head.chart == "probe" and row.to_state == "Rung"
    ]
    for blockage in seen.blockages:
        done = done_between(seen.probes + timers, blockage["since"], blockage["until"])
        for what in {"handler", "timer", "effect"} - done:
            yield f"{what}s stopped by {blockage['cause']}", blockage


def done_between(probes, since, until):
    return {probe["what"] for probe in probes if since <= probe["began"] and probe["at"] <= until}


def clocks(seen):
    statuses = {row.id: row.status for row in seen.towers}
    dials = {row.instance_id: row.ticks for row in seen.dials}
    for head in (head for head in seen.instances if head.chart == "clock"):
        if (head.state, statuses[head.id], dials[head.number]) != ("Stopped", "Stopped", TICKS):
            yield "clock did not run to its end", head.id


RULES = independence, clocks
