"""With old and new workers side by side, what a newer child says is neither overtaken nor lost, and nothing fails."""

OLD, NEW = 1, 2  # the versions of the chart "backer"
PLEDGE_SECONDS = 1.5  # to a pledge's deadline
CHARTS = ("pledge", "backer")


def pledges(seen):
    backers = {head.parent: head for head in seen.instances if head.chart == "backer"}
    # A step can commit well after its own time, so only an answer proves that it came before the deadline.
    answered_at = {one["id"]: one["at"] for one in seen.operations if "ok" in one["answers"]}
    for pledge in (head for head in seen.instances if head.chart == "pledge"):
        backer, steps = backers[pledge.ref], seen.diaries[pledge.id]
        deadline = steps[0].at.timestamp() + PLEDGE_SECONDS
        if pledge.state == "Charged" and answered_at.get(backer.id, deadline) < deadline:
            yield "timer overtook a newer event", pledge.id
        told = sum(row.event == "Cancel" for row in seen.diaries[backer.id])
        if told != sum(row.event == "Withdraw" for row in steps):
            yield "newer event not applied once", pledge.id
        if pledge.state == "Open" or backer.state == "Leaving":
            yield "timer lost between versions", pledge.id


def skipping(seen):
    """An old worker leaves newer work alone. It does not try it, record it or log it."""
    for attempt in seen.attempts:
        if attempt["name"] == "Farewell" and attempt["read_by"] < attempt["written_by"]:
            yield "old worker took newer work", attempt
    for record in seen.failures:
        if record.chart in CHARTS and "version-mismatch" in record.detail:
            yield "failed for being too new", (record.kind, record.ref, record.detail)
    for error in seen.exceptions:
        if error["text"].startswith("version-mismatch"):
            yield "failed for being too new", error["trace"]


RULES = pledges, skipping
