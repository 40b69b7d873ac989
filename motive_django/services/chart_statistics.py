"""A chart's statistics: how many enter each state, how long they stay, and how many give up there."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import accumulate
from typing import Any

from django.utils.timezone import get_default_timezone

from motive_django.chart import registry
from motive_django.chart.compiler import Machine
from motive_django.chart.definition import Actor, Chart
from motive_django.chart.errors import Refused, gettext_noop
from motive_django.services import counting
from motive_django.services.step import access
from motive_django.stores import sql, tallies
from motive_django.stores.queries import counts
from motive_django.stores.tallies import Visits

DAYS = 30  # in the default period
LATEST = 50  # instances whose steps are counted on the spot, if no worker has done so yet
PERMISSIONS = ("motive_django.view_tally", "motive_django.view_instance")  # either will do


@dataclass(frozen=True, slots=True)
class StateStatistics:
    """All but `now` is about the visits to a state that began in the period."""

    entered: int
    gave_up: int  # the draft was discarded or expired during the visit
    median: timedelta | None  # of the visits that a step has ended, if there are any
    p90: timedelta | None
    now: int
    now_is_estimated: bool

    @property
    def gave_up_share(self) -> float | None:
        return self.gave_up / self.entered if self.entered else None


@dataclass(frozen=True, slots=True)
class Statistics:
    since: date
    until: date
    states: dict[str, StateStatistics]  # in the chart's order, and then those that it no longer has
    lag: timedelta | None  # how long the oldest of the steps that are left out has waited for a worker


def statistics(
    chart: type[Chart[Any]], *, actor: Any, since: date | None = None, until: date | None = None
) -> Statistics:
    """The figures of each state, for the days from `since` to `until`, both included. By default, the last 30."""
    machine, actor = registry.use(chart), access.as_actor(actor)
    if not (_has_permission(actor) or access.can_see_all(machine, actor)):
        raise Refused("forbidden", gettext_noop("You do not have permission to see these statistics."))
    now = sql.now()
    since, until = _period(since, until, now)
    # The tallies are read first, so that what a worker counts meanwhile is not counted twice.
    parts = tallies.of_period(machine.name, since, until)
    uncounted = tallies.uncounted_instances(machine.name, machine.version).values_list("number", "uncounted_since")
    waiting = dict(uncounted[: LATEST + 1])
    latest = counting.Count(machine, list(waiting)[:LATEST])
    parts += [part for day, found in latest.found.items() if since <= day <= until for part in found]
    complete = {one.number for one, _ in latest.followed if one.is_all}
    left_out = [moment for number, moment in waiting.items() if moment and number not in complete]
    lag = now - left_out[0] if left_out else None
    return Statistics(since, until, _by_state(machine, tallies.total(parts)), lag)


def _has_permission(actor: Actor) -> bool:
    return bool(actor.user) and any(map(actor.user.has_perm, PERMISSIONS))


def _period(since: date | None, until: date | None, now: datetime) -> tuple[date, date]:
    for name, day in (("since", since), ("until", until)):
        if isinstance(day, datetime) or not isinstance(day, date | None):
            raise TypeError(f"`{name}` must be a date, not a {type(day).__name__}.")
    until = until or now.astimezone(get_default_timezone()).date()
    since = since or date.fromordinal(max(1, until.toordinal() - DAYS + 1))
    if since > until:
        raise Refused("malformed", errors={"since": gettext_noop("The period must not start after it ends.")})
    return since, until


def _by_state(machine: Machine, visits: tallies.Counts) -> dict[str, StateStatistics]:
    present, estimated = Counter[str](), set[str]()
    groups = counts.groups()
    for group in groups:
        if group.chart == machine.name:
            active = counting.active_names(machine, group.state)
            present.update(dict.fromkeys(active, group.instances))
            if group.estimated:
                estimated |= active
    is_cut = len(groups) >= counts.MAX_GROUPS
    names = [node.name for node in machine.ordered[1:] if node.kind != "history"]
    names += sorted({*visits, *present} - {*names})
    found = {}
    for name in names:
        entered, gave_up, stays = visits.get(name, Visits())
        times = _percentile(stays, 50), _percentile(stays, 90)
        found[name] = StateStatistics(entered, gave_up, *times, present[name], is_cut or name in estimated)
    return found


def _percentile(stays: tuple[int, ...], percent: int) -> timedelta | None:
    """The shortest stay that is at least as long as this share of them all."""
    if not any(stays):
        return None
    return counting.middle_of(bisect_left(list(accumulate(stays)), sum(stays) * percent / 100))
