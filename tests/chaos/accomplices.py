"""Clients that play the site's part in a fault. Each has its own thread, so that no other client can hold it up."""

import time
from concurrent.futures import ThreadPoolExecutor

from django.db import Error, connection, transaction

from motive_django import SYSTEM, Actor, Refused, services
from motive_django.models import Instance
from tests.chaos import flags, journal
from tests.chaos.charts.memos import Memo
from tests.chaos.charts.probes import note
from tests.chaos.clients import SPARE_TALLY, Caller, stopping
from tests.chaos.project import exceptions
from tests.chaos.routes import in_python
from tests.chaos.rules.handlers import STUCK

ROUND_SECONDS = 0.2
STUCK_BACKLOG = 12  # intents of each handler: one for every thread of the site
CLOCK_SECONDS = 2  # between starts, so that some clock is always ticking
DRAFTS = 5  # of a guest


class Accomplice(Caller):
    def __init__(self, seed):
        super().__init__(type(self).__name__.lower(), seed, routes=[in_python])

    def run(self):
        while not stopping:
            time.sleep(ROUND_SECONDS)
            self.make_a_round()


class Prober(Accomplice):
    def make_a_round(self):
        if flags.take(flags.BACKLOG):
            intents = {"intents": [*STUCK] * STUCK_BACKLOG}
            self.fire("advance", "tally", SPARE_TALLY, "Add", intents, actor="everyone", via=in_python)
        if flags.is_raised(flags.PROBING):
            began = time.time()
            if self.start("probe", {"began": began}, once=True):
                note("start", began)


class Clockmaker(Accomplice):
    started_at = 0

    def make_a_round(self):
        if time.monotonic() > self.started_at + CLOCK_SECONDS:
            id = next(self.ops)
            if self.call(id, "wind_up", "clock", id, {}, once=True):
                self.started_at = time.monotonic()


class Pledger(Accomplice):
    def make_a_round(self):
        if flags.is_raised(flags.PLEDGING):
            self.pledge("Cancel")
            self.pledge("Next")


class Guest(Accomplice):
    def make_a_round(self):
        if flags.take(flags.ERASURE):
            unless_cut_off(self.race)

    def race(self):
        """An operator erases a guest, who logs in meanwhile."""
        guest, heir = Actor(next(self.ops)), Actor(next(self.ops))
        drafts = [services.start(Memo, next(self.ops), actor=guest).id for _ in range(DRAFTS)]
        with ThreadPoolExecutor(1) as pool, transaction.atomic():
            # The erasure lists every draft, and then waits at this one until those that are left have changed hands.
            Instance.objects.select_for_update().get(chart="memo", id=self.random.choice(drafts))
            erasure = pool.submit(erase, guest)
            while not (erasure.done() or is_waited_for()):
                time.sleep(0.01)
            moved = list(services.hand_over(guest, to=heir).values())
        journal.write("races", drafts=drafts, heir=heir.key, moved=moved, is_erased=erasure.result() is not None)


def is_waited_for():
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))")
        return bool(cursor.fetchall())


def erase(guest):
    try:
        return unless_cut_off(lambda: services.ops.erase(guest, actor=SYSTEM, reason=guest.key))
    finally:
        connection.close()


def unless_cut_off(call):
    """None means that the call may or may not have happened."""
    try:
        return call()
    except (Error, Refused) as error:
        exceptions.note(error)
        connection.close()
        return None


ACCOMPLICES = Prober, Clockmaker, Pledger, Guest
