"""Giving work to the charts of `tests.app.depot`, and reading what the workers did with it."""

import json
import os
import threading
import time
from collections import Counter
from contextlib import contextmanager
from itertools import accumulate, count
from math import inf
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.db import connection, transaction
from django.db.models import F

from motive_django import SYSTEM, Refused, services
from motive_django.models import Failure, Instance, Message, OutboxIntent
from motive_django.services.workers.dispatch.dispatcher import Dispatcher
from motive_django.services.workers.dispatch.shifts import Shift
from motive_django.stores import sql
from tests.app.depot import Assign, Depot, Pay, Probe, Till
from tests.support.servers import wait_until

FULL_SIZE = bool(os.environ.get("TEST_FULL_SIZE"))  # `pytest -rP` shows the figures that the tests print
MOST_LATE = 1.5  # seconds

_ids = count()


def open_gates(folder, gate="*"):
    for path in folder.glob(f"{gate}.closed"):
        path.unlink()


class Journal:
    """The calls that workers have made, and the gates at which those can be held."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "journal").write_text("")

    def close(self, *gates):
        for gate in gates:
            (self.folder / f"{gate}.closed").touch()

    def open(self, gate="*"):
        open_gates(self.folder, gate)

    def calls(self, label=""):
        """Those whose label starts so, in the order of their starts. One that has not ended has `ended == inf`."""
        calls, latest = [], {}
        for line in map(json.loads, (self.folder / "journal").read_text().split("\n")[:-1]):
            same = line["key"], line["attempt"], line["pid"]
            if line["what"] == "start":
                latest[same] = SimpleNamespace(**line, ended=inf, error="unfinished")
                calls.append(latest[same])
            elif same in latest:
                latest[same].ended, latest[same].error = line["at"], line["error"]
        return [call for call in calls if call.label.startswith(label)]

    def running(self, label=""):
        return [call for call in self.calls(label) if call.ended == inf]

    def succeeded(self, label=""):
        return [call for call in self.calls(label) if not call.error]

    def wait_for_starts(self, label, number=1):
        wait_until(lambda: len(self.calls(label)) >= number, what=f"{number} to start of {label!r}")
        return self.calls(label)

    def wait_for_successes(self, label, number=1):
        wait_until(lambda: len(self.succeeded(label)) >= number, what=f"{number} to succeed of {label!r}")
        return self.succeeded(label)

    def check_nothing_ran_again(self):
        assert [key for key, times in Counter(call.key for call in self.succeeded()).items() if times > 1] == []


def most_at_once(calls):
    changes = sorted([(call.at, 1) for call in calls] + [(call.ended, -1) for call in calls])
    return max(accumulate(change for _, change in changes))


def start(chart, id=None, **context):
    return services.start(chart, next(_ids) if id is None else id, actor=SYSTEM, context=context or None)


def state_of(chart, snapshot):
    return services.load(chart, snapshot.id, actor=SYSTEM).state[0]


def assign(chore, *labels, seconds=0, to=None):
    """Emit an intent for each label, from a new instance unless one is given."""
    event = Assign(chore=chore.__name__, labels=labels, seconds=seconds)
    return services.advance(Depot, (to or start(Depot)).id, event, actor=SYSTEM)


def leave_a_claim(command=Pay, **context):
    """The gate "gateway" must be closed."""
    till = start(Till, **context)
    with pytest.raises(Refused, match="delivery-failed"):
        services.send(Till, till.id, command(), actor=SYSTEM)
    return till


def wait_until_settled():
    wait_until(lambda: not OutboxIntent.objects.exists(), what="an empty outbox")


def failures():
    return list(Failure.objects.order_by("number").values_list("kind", flat=True))


def lateness(chart, snapshot, seconds):
    """Wait for the timer that an instance set as it started, and give how late it was."""
    armed, fired = wait_until(lambda: len(steps := services.history(chart, snapshot.id, actor=SYSTEM)) > 1 and steps)
    return (fired.at - armed.at).total_seconds() - seconds


def check_timers_are_prompt(over=1.0, most_late=MOST_LATE):
    """Another chart's timers fall due over so many seconds from now."""
    delays = [over * part / 4 for part in range(1, 5)]
    probes = [start(Probe, seconds=seconds) for seconds in delays]
    late = [lateness(Probe, probe, seconds) for probe, seconds in zip(probes, delays, strict=True)]
    print(f"Another chart's timers were at most {max(late):.2f} s late.")
    assert min(late) >= 0 and max(late) <= most_late, late


def make_timers_due(chart):
    """Other processes cannot travel, so the time passes in the rows."""
    with transaction.atomic():
        # With the statistics of empty tables, PostgreSQL would read all the instances again for each message.
        if sql.is_postgres():
            sql.execute(f"ANALYZE {sql.INSTANCE}, {sql.MESSAGE}")
        Instance.objects.filter(chart=chart.name).update(mail_due=F("created_at"), timer_due=F("created_at"))
        Message.objects.filter(instance__chart=chart.name, kind="timer").update(due_at=F("created_at"))


def copy_row(row, source, **changes):
    """Insert a copy of a row for each row of the SQL `source`. The changes are SQL too."""
    table, columns = row._meta.db_table, [field.column for field in row._meta.fields if field.name != "number"]
    values = ", ".join(changes.get(column, f'original."{column}"') for column in columns)
    select = f"SELECT {values} FROM (SELECT * FROM {table} WHERE number = {row.number}) original, {source}"
    sql.execute(f"INSERT INTO {table} ({sql.names(columns)}) {select}")


def start_many(chart, number, **context):
    """Start one instance that has one timer, and copy its rows, which is far quicker than starting each."""
    first = Instance.objects.get(ref=start(chart, **context).ref)
    copy_row(first, f"generate_series(2, {number}) n", id="'copy' || n", ref="md5(original.ref || n)")
    copies = f"(SELECT number FROM {sql.INSTANCE} WHERE chart = '{chart.name}' AND number > {first.number}) copies"
    copy_row(first.messages.get(), copies, instance_id="copies.number")


def connections_of(name):
    others = "application_name = %s AND pid <> pg_backend_pid()"
    return sql.query(f"SELECT count(*) FROM pg_stat_activity WHERE {others}", [name])[0][0]


def wait_for_leases_to_end():
    """Return once the leases that are out would have lapsed, had nobody renewed them, and a worker has looked."""
    last = max(OutboxIntent.objects.filter(fence__isnull=False, due_at__isnull=False).values_list("due_at", flat=True))
    wait_until(lambda: time.time() > last.timestamp() + 0.3)


def motive_threads(name=""):
    return [thread for thread in threading.enumerate() if thread.name.startswith(f"motive-{name}")]


@contextmanager
def worker_in_this_process(threads, **options):
    """The threads of `motive_worker`, without the time that it takes to start a process."""
    assert not connection.in_atomic_block
    dispatcher = Dispatcher({None}, **options)
    shift = dispatcher.begin(Shift(threads))
    try:
        yield dispatcher
    finally:
        shift.stop()
        if "DEPOT" in os.environ:
            open_gates(Path(os.environ["DEPOT"]))
        assert shift.over.wait(30)
        dispatcher.end()
