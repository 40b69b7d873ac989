"""Nothing waits behind something unrelated, and nothing that succeeded runs again.

Each test runs under two processes of Celery's prefork pool, and under two of `motive_worker`. The tests share them.
"""

import time
from types import SimpleNamespace

import pytest
from celery import Celery
from django.core.management import call_command
from django.db import transaction

from motive_django import SYSTEM, services
from motive_django.models import Failure, Instance, Message, OutboxIntent, Scanner
from motive_django.services.workers import wakeups
from motive_django.stores import sql
from tests.app import depot
from tests.app.depot import Alarm, Count, Depot, OrderedChore, QuickChore, SlowChore, Till
from tests.app.models import Parcel
from tests.conftest import need
from tests.support.depot import (
    FULL_SIZE,
    MOST_LATE,
    Journal,
    assign,
    check_timers_are_prompt,
    copy_row,
    failures,
    lateness,
    leave_a_claim,
    make_timers_due,
    most_at_once,
    start,
    start_many,
    state_of,
    wait_for_leases_to_end,
    wait_until_settled,
)  # fmt: skip
from tests.support.locks import held_by_the_host
from tests.support.processes import Processes
from tests.support.servers import Redis, wait_until

pytestmark = pytest.mark.heavy
LEASE = 2  # short, so that work which a worker neglects does run again


@pytest.fixture(scope="module", params=["celery", "motive_worker"])
def site(request, django_db_setup, django_db_blocker, database_url, tmp_path_factory):
    need(Redis.available(), "Redis")
    folder = tmp_path_factory.mktemp("depot")
    with django_db_blocker.unblock(), Redis() as redis, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEPOT", str(folder))
        processes = Processes(folder, database_url)
        processes.env["PGAPPNAME"] = "depot"
        processes.configure(redis=redis if request.param == "celery" else None, LEASE=LEASE)
        try:
            if request.param == "celery":
                processes.celery()
            else:
                processes.motive_workers(2, "--concurrency", "4")
            with Celery(broker=redis.url, set_as_current=False) as app:
                # This process has no broker, so its commits wake no Celery worker.
                yield SimpleNamespace(
                    folder=folder, workers=processes.started, wake=lambda: app.send_task(wakeups.TASK)
                )
        finally:
            processes.close()
            call_command("flush", interactive=False, verbosity=0)


@pytest.fixture(autouse=True)
def journal(site):
    journal = Journal(site.folder)
    yield journal
    with transaction.atomic():
        for model in (Instance, OutboxIntent):
            sql.execute(f"SELECT FROM {model._meta.db_table} FOR UPDATE")
        Instance.objects.all().delete()
    journal.open()
    wait_until(lambda: not journal.running(), what="the last calls to end")
    journal.check_nothing_ran_again()
    Failure.objects.all().delete()


def wait_for_a_scanner_pass():
    began = sql.now()
    wait_until(lambda: Scanner.objects.filter(seen_at__gt=began, passed_at__gt=began), 60, "a pass of the scanner")


def test_a_backlog_of_slow_handlers_holds_up_no_timer_message_intent_or_scanner(site, journal):
    assign(SlowChore, *["slow"] * 200, seconds=1.1), site.wake()
    wait_until(lambda: len({call.pid for call in journal.running("slow")}) == 2)
    began, other = time.time(), assign(QuickChore, "quick")
    services.enqueue(Depot, other.id, Count(), actor=SYSTEM)
    check_timers_are_prompt()
    assert services.load(Depot, other.id, actor=SYSTEM).context.count == 1
    waited = journal.wait_for_successes("quick")[0].at - began
    wait_for_a_scanner_pass()
    print(f"A quick intent waited {waited:.2f} s.")
    assert waited < 1.1 + MOST_LATE and OutboxIntent.objects.count() > 100 and not failures()


def test_a_slow_activity_does_not_delay_its_own_timeout(site, journal):
    def time_one_out():
        shift = start(depot.TimedShift, label="activity")
        site.wake()
        late = lateness(depot.TimedShift, shift, 0.3)
        return journal.running("activity") and [late]  # on a busy machine, the timer may cancel it unstarted

    journal.close("activity")
    (late,) = wait_until(time_one_out)
    print(f"Its own timer was {late:.2f} s late.")
    assert late <= MOST_LATE


def test_subject_rows_that_the_host_holds_keep_back_only_their_own_timers():
    for parcel in Parcel.objects.bulk_create(Parcel() for _ in range(50)):
        start(depot.ParcelAlarm, parcel.pk)
    rung = Instance.objects.filter(chart=depot.ParcelAlarm.name, state="Rung", position=2)
    with held_by_the_host(lambda: list(Parcel.objects.select_for_update())):
        free = start(depot.ParcelAlarm, Parcel.objects.create().pk)
        make_timers_due(depot.ParcelAlarm)
        check_timers_are_prompt()
        assert wait_until(rung.all).get().id == free.id
    wait_until(lambda: rung.count() == 51)
    assert not failures()


def test_an_instance_that_the_host_holds_blocks_no_worker_and_its_work_runs_once(site, journal):
    journal.close("held")
    shift, queue = start(depot.PlainShift, label="held"), assign(OrderedChore, "held", "next")
    site.wake(), journal.wait_for_starts("held", 2)
    with held_by_the_host(lambda: list(Instance.objects.select_for_update())):
        journal.open()
        for _ in range(59):
            assign(OrderedChore, "other")
        check_timers_are_prompt()
        journal.wait_for_successes("other", 59)
        wait_for_leases_to_end()
        assert not journal.calls("next")
    wait_until(lambda: state_of(depot.PlainShift, shift) == "Done"), wait_until_settled()
    assert len(journal.calls()) == 62 and services.status(Depot, queue.id, actor=SYSTEM) == "running"
    assert not failures()


def test_work_whose_rows_are_locked_past_its_lease_blocks_no_worker_and_runs_once(site, journal):
    journal.close("ending", "lasting")
    assign(depot.AsyncChore, "ending", "ending"), site.wake(), journal.wait_for_starts("ending", 2)
    assign(SlowChore, "lasting"), site.wake(), journal.wait_for_starts("lasting")
    with held_by_the_host(lambda: list(OutboxIntent.objects.select_for_update())):
        journal.open("ending")
        assign(QuickChore, "quick")
        check_timers_are_prompt()
        journal.wait_for_successes("quick")
        wait_for_leases_to_end()
    wait_until(lambda: OutboxIntent.objects.filter(due_at__gt=sql.now()).count() == OutboxIntent.objects.count() == 1)
    assert not OutboxIntent.objects.get().lapses
    journal.open(), wait_until_settled()
    assert len(journal.calls()) == 4 and not failures()


def test_a_handler_that_hangs_leaves_a_record_and_room_for_the_others(site, journal):
    journal.close("hung")
    assign(depot.HastyChore, *["hung"] * 30), site.wake()
    wait_until(lambda: len({call.pid for call in journal.running("hung")}) == 2)
    assign(QuickChore, *["quick"] * 20)
    check_timers_are_prompt()
    journal.wait_for_successes("quick", 20)
    wait_until(lambda: failures() == ["intent-failed"] * len(journal.calls("hung")))
    assert "timeout" in Failure.objects.first().detail
    assert len(journal.calls("hung")) <= 2 * 3  # of four threads in each process, one is always left
    OutboxIntent.objects.all().delete()


def test_timers_fire_while_every_process_waits_for_a_handler_that_hangs(site, journal):
    journal.close("hung")
    assign(SlowChore, *["hung"] * 30), site.wake()
    wait_until(lambda: len({call.pid for call in journal.running("hung")}) == 2)
    check_timers_are_prompt(over=1.5)  # past the end of a slice
    assert not journal.succeeded()


def test_work_that_succeeded_is_settled_though_every_connection_was_cut_meanwhile(site, journal):
    journal.close("query")
    shift = start(depot.PlainShift, label="query")
    assign(SlowChore, "query"), site.wake(), journal.wait_for_starts("query", 2)
    cut = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'depot'"
    assert len(sql.query(cut)) >= 3
    journal.open()
    wait_until(lambda: state_of(depot.PlainShift, shift) == "Done"), wait_until_settled()
    assert len(journal.calls()) == 2 and not failures()


def test_claims_on_a_dead_gateway_leave_deliveries_their_share_and_are_recovered_side_by_side(site, journal):
    def deliveries_per_second(label, number=150):
        assign(QuickChore, *[label] * number, seconds=0.01), site.wake()
        calls = journal.wait_for_successes(label, number)
        return number / (calls[-1].ended - calls[0].at)

    usual = deliveries_per_second("before", 300)
    journal.close("gateway")
    for _ in range(60):
        leave_a_claim(seconds=0.3)
    journal.wait_for_starts("charge", 2)
    share = deliveries_per_second("during") / usual
    check_timers_are_prompt(over=0.4)
    journal.open()
    wait_until(lambda: Instance.objects.filter(chart=Till.name, state="Paid").count() == 60, 60)
    together = most_at_once(journal.succeeded("charge"))
    print(f"Deliveries kept {share:.0%} of their rate, and {together} claims were recovered at once.")
    assert share > 0.2 and together > 1 and len(journal.succeeded("charge")) == 60


def test_large_idle_drafts_cost_the_scanner_little_time_and_memory(site):
    def usage():
        seconds, sizes = zip(*(worker.usage() for worker in site.workers), strict=True)
        return sum(seconds), max(sizes)

    drafts, (_, usual_size) = 400 if FULL_SIZE else 100, usage()
    start_many(Alarm, drafts, seconds=86400, padding="x" * 1_000_000)
    began, sizes = sql.now(), []
    wait_until(lambda: sizes.append(usage()[1]) or Scanner.objects.filter(surveyed__gt=200 * drafts, cursor=0), 60)
    rested_at, (used, _) = time.monotonic(), usage()
    check_timers_are_prompt()
    core = (usage()[0] - used) / (time.monotonic() - rested_at)
    scanner = Scanner.objects.get()
    took, rest = scanner.passed_at - began, scanner.survey_at - scanner.passed_at
    print(f"A pass ended in {took}, to rest for {rest}. Workers then took {core:.0%} of a core.")
    print(f"The largest process grew by {max(sizes) - usual_size:.0f} MiB.")
    assert max(sizes) - usual_size < 80 and core < 0.3 and rest > 10 * took
    Scanner.objects.update(survey_at=began, surveyed=0)


def test_a_burst_of_timers_holds_up_no_other_chart(site):
    timers = 50_000 if FULL_SIZE else 5000
    start_many(Alarm, timers, seconds=86400)
    with transaction.atomic():
        make_timers_due(Alarm)
        first = start(depot.Probe, seconds=0)
    began = time.monotonic()
    site.wake()
    assert lateness(depot.Probe, first, 0) <= MOST_LATE
    check_timers_are_prompt(over=8 if FULL_SIZE else 1)
    wait_until(lambda: not Instance.objects.filter(chart=Alarm.name, mail_due__isnull=False).exists(), 150)
    print(f"{timers} timers took {time.monotonic() - began:.1f} s.")
    rung = Instance.objects.filter(chart=Alarm.name, state="Rung", position=2)
    assert rung.count() == timers and not failures()
    assert rung.filter(updated_at__lt=Instance.objects.get(ref=first.ref).updated_at).count() < timers / 4


def test_a_click_behind_many_messages_and_a_due_timer_is_taken_after_them():
    queued = 10_000 if FULL_SIZE else 1500
    with transaction.atomic():
        counter = start(depot.Counter)
        services.enqueue(depot.Counter, counter.id, Count(), actor=SYSTEM)
        copy_row(Message.objects.get(kind="event"), f"generate_series(2, {queued})")
        now = sql.now()
        Message.objects.filter(kind="timer").update(due_at=now), Instance.objects.update(timer_due=now)
    began, probe = time.monotonic(), start(depot.Probe, seconds=0.1)
    clicked = services.advance(depot.Counter, counter.id, Count(), actor=SYSTEM)
    took, late = time.monotonic() - began, lateness(depot.Probe, probe, 0.1)
    print(f"The click took {took:.1f} s, and another chart's timer was {late:.2f} s late.")
    assert (clicked.state, clicked.context.count, clicked.position) == (("Rung",), queued + 1, queued + 3)
    assert late <= MOST_LATE and not failures()


def test_a_handlers_language_and_time_zone_do_not_reach_the_next(site, journal):
    for chore in (QuickChore, OrderedChore, depot.AsyncChore, depot.OrderedAsyncChore):
        assign(chore, *["french"] * 20)
    site.wake()
    calls = journal.wait_for_successes("french", 80)
    assert {tuple(call.locale) for call in calls} == {("en-us", "UTC")}


def test_gathered_sends_run_side_by_side(site, journal):
    journal.close("paying")
    for number in range(10):
        start(Till, f"gathered{number}", label="paying")
    assign(depot.AsyncChore, "gather"), site.wake()
    journal.wait_for_starts("charge", 10)
    journal.open(), journal.wait_for_successes("gather")
    assert Instance.objects.filter(state="Paid").count() == 10
