"""Handlers that hang, and tables that are locked, keep back only their own work."""

from contextlib import contextmanager
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

import motive_django as motive
from motive_django import SYSTEM, after, services
from motive_django.models import Instance, OutboxIntent
from motive_django.stores import sql
from motive_django.testing import drain, travel
from tests.app.depot import Depot, HastyChore, OrderedChore, ParcelAlarm, Probe, QuickChore, SlowChore, Subscription
from tests.app.models import DossierRow, Parcel
from tests.services.families.kit import DAY, deploy, logs, state
from tests.support.depot import (
    assign,
    failures,
    make_timers_due,
    start,
    state_of,
    wait_until_settled,
    worker_in_this_process,
)  # fmt: skip
from tests.support.locks import held_by_the_host, threads
from tests.support.servers import wait_until


def wait_for_state(chart, snapshot, name):
    wait_until(lambda: state_of(chart, snapshot) == name, 15, f"{chart.name} to be {name}")


@pytest.mark.parametrize("size", [1, 8])
def test_charges_and_other_handlers_go_on_while_every_thread_hangs(journal, size):
    journal.close("hung")
    assign(SlowChore, *["hung"] * 20)
    with worker_in_this_process(size):
        journal.wait_for_starts("hung", max(size - 1, 1))
        if size > 1:
            assign(OrderedChore, "hung"), journal.wait_for_starts("hung", size)
        assign(QuickChore, *["quick"] * 30)
        wait_for_state(Subscription, start(Subscription), "Paid")
        journal.wait_for_successes("quick", 30)
        assert len(journal.running("hung")) == len(journal.calls("hung")) == size
        journal.open(), wait_until_settled()
    assert not failures()


def test_work_that_waits_behind_a_hung_handler_shows_in_the_status(journal, settings):
    def complaint():
        try:
            call_command("motive_status", stdout=StringIO())
        except CommandError as error:
            return error.returncode == 1 and str(error)

    settings.MOTIVE = {"LEASE": timedelta(seconds=1.5)}
    journal.close("hung")
    assign(HastyChore, "hung")
    with worker_in_this_process(2):
        journal.wait_for_starts("hung")
        waiting = assign(HastyChore, "waiting")
        OutboxIntent.objects.filter(instance__ref=waiting.ref).update(due_at=sql.now() - timedelta(minutes=1))
        assert "HastyChore" in wait_until(complaint, 15)
        assert services.status(Depot, waiting.id, actor=SYSTEM) == "recovering"
        journal.open(), journal.wait_for_successes("waiting")
        wait_until(lambda: complaint() is None)


@contextmanager
def locked(model, mode):
    with held_by_the_host(lambda: sql.execute(f"LOCK TABLE {model._meta.db_table} IN {mode} MODE")):
        yield


def with_a_subject():
    start(ParcelAlarm, Parcel.objects.create().pk)
    return ParcelAlarm, locked(Parcel, "ACCESS EXCLUSIVE")  # as by ALTER TABLE


def with_a_projection():
    projection = motive.Projection("app.DossierRow", lambda step: {"subject": "".join(step.context.lines)})
    chart = deploy(Set=state(logs(after(DAY, "Rung"), "rung")), Rung=state(), projection=projection)
    start(chart)
    return chart, locked(DossierRow, "SHARE")  # as by CREATE INDEX


@pytest.mark.postgres
@pytest.mark.parametrize("set_up", [with_a_subject, with_a_projection])
def test_a_locked_table_keeps_back_only_the_timers_of_its_own_chart(journal, set_up):
    chart, lock = set_up()
    with worker_in_this_process(2):
        with lock:
            make_timers_due(chart)
            wait_for_state(Probe, start(Probe, seconds=0.3), "Rung")
            assert Instance.objects.get(chart=chart.name).state == "Set"
        wait_until(Instance.objects.filter(chart=chart.name, state="Rung").exists)
    assert set(failures()) <= {"message-failed"}


@pytest.mark.postgres
def test_a_locked_table_keeps_back_only_the_expiry_of_its_own_chart(transactional_db, caplog):
    bound = deploy(name="bound", Open=state(), ttl=DAY, subject=motive.Subject("app.Parcel"))
    start(bound, Parcel.objects.create().pk), start(deploy(name="free", Open=state(), ttl=DAY))
    with travel(2 * DAY):
        with threads() as spawn, locked(Parcel, "ACCESS EXCLUSIVE"):
            spawn(drain).result(15)
        assert Instance.objects.get().chart == "bound" and not caplog.records
