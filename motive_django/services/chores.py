"""The scanner's housekeeping. Each function does one small batch, and says whether there may be more."""

from contextlib import suppress
from datetime import datetime, timedelta

from motive_django.chart import registry, work
from motive_django.chart.errors import Refused
from motive_django.conf import config
from motive_django.services import discarding, keeping, quarantine, sweeping, visits
from motive_django.services.visits import Visit
from motive_django.stores import diary, heads, mail, outbox, records, scans

INSTANCES = 50
ROWS = 1000
SECOND_LOOK = timedelta(hours=1)  # at a draft that something kept from expiring
TOKEN_RETENTION = timedelta(days=30)  # after the last turn of any worker with those charts


def expire(now: datetime) -> bool:
    """Delete drafts that have been idle for their chart's `ttl`."""
    progress = False
    for name, chart in list(registry.charts.items()):
        if chart.ttl is None:
            continue
        ttl = min(chart.ttl, work.FOREVER)
        for number in heads.idle(name, now - ttl, INSTANCES):
            with suppress(Refused), visits.atomic():
                _expire(visits.lock(registry.find(name), {"number": number}, mode="skip"), ttl)
                progress = True
    return progress


def _expire(visit: Visit, ttl: timedelta) -> None:
    head = visit.head
    updated_at = heads.updated_at(head.number)
    if updated_at + ttl > head.now:
        visit.mark(idle_since=updated_at)
    elif head.kept:
        visit.mark(idle_since=head.now + work.FOREVER)
    elif (
        head.version > visit.machine.version
        or visit.hold
        or (head.mail_due and head.mail_due <= head.now)
        or quarantine.diagnose(visit)[0]
        or keeping.is_kept(visit)
        or visit.park_if_subject_changed()
    ):
        visit.mark(idle_since=head.now - ttl + SECOND_LOOK)
    else:
        discarding.delete(head)


def prune(now: datetime) -> bool:
    """Delete the diary rows that `step_retention` does not keep."""
    progress = False
    for number, chart in heads.to_prune(registry.versions(), now, INSTANCES):
        with suppress(Refused), visits.atomic():
            visit = visits.lock(None, {"number": number}, mode="skip")
            visit.mark(prune_due=_prune(visit, registry.charts[chart].step_retention))
            progress = True
    return progress


def _prune(visit: Visit, keep: int | None) -> datetime | None:
    """Gives the time to come back at."""
    if keep is None:
        return None
    head, remembered = visit.head, config().REDELIVERY_LEASE
    through = head.position - keep
    armed = outbox.oldest_activity(head.number)
    held = armed is not None and armed <= through
    if armed is not None:
        through = min(through, armed - 1)
    if diary.prune(head.number, through, head.now - remembered, ROWS) == ROWS:
        return head.now
    if held:
        return head.now + config().LEASE  # an activity can end without a step
    oldest = diary.page(head.number, 0, 1)
    return oldest[0].at + remembered if oldest and oldest[0].position <= through else None


def forget(now: datetime) -> bool:
    """Delete request ids, failure records and registration tokens that have had their time."""
    settings = config()
    scans.forget_tokens(now - TOKEN_RETENTION)
    ids = mail.forget(now - settings.REDELIVERY_LEASE, ROWS)
    return ROWS in (ids, records.forget(now - settings.FAILURE_RETENTION, ROWS))


ALL = [expire, sweeping.sweep, prune, forget]
