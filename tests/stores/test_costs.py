"""What a piece of work costs does not grow with history, with the size of a backlog, or with stale statistics."""

import tracemalloc
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db import OperationalError

import motive_django as motive
from motive_django import SYSTEM, after, on, services
from motive_django.chart import registry
from motive_django.chart.definition import handlers
from motive_django.models import DiaryEntry, Instance, Message, OutboxIntent, Permit
from motive_django.services import ops
from motive_django.services.step import telling
from motive_django.services.workers import health, inline, retention
from motive_django.services.workers.queues import job_kinds
from motive_django.stores import messages, sql
from motive_django.stores.queries import trouble
from motive_django.testing import drain, fast_forward, travel
from tests.app.charts.families import Heard, TurnBack
from tests.services.families.kit import (
    COUNT,
    DAY,
    HEAR,
    JOIN,
    OPERATOR,
    Go,
    children,
    deploy,
    fire,
    lines,
    queue,
    records,
    row,
    start,
    state,
    trucks,
)  # fmt: skip
from tests.stores.plans import analyze_while_empty, costlier_than, explained
from tests.support.depot import copy_row

pytestmark = pytest.mark.django_db
LARGE = "x" * 200_000


class Mail(motive.Intent):
    text: str = ""


def peak_megabytes(fn):
    tracemalloc.start()
    try:
        fn()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def sender_to(ref, *texts):
    told = [motive.tell(lambda step: ref, lambda step, text=text: Heard(text=text)) for text in texts]
    return start(deploy(name="sender", A=state(entry=told)))


def test_large_told_events_are_moved_and_applied_a_few_megabytes_at_a_time():
    ref = start(deploy(A=state(on(Heard))))
    sender_to(ref, *[LARGE] * 200)
    assert peak_megabytes(drain) < 35  # they are 40 in all
    assert row(ref).position == 201


def test_a_worker_that_is_to_exit_when_idle_first_moves_every_batch(transactional_db, monkeypatch):
    monkeypatch.setattr(telling, "ROWS", 2)
    ref = start(deploy(A=state(on(Heard))))
    sender_to(ref, *"abcdefghijklmnopqrst")
    call_command("motive_worker", "--once")
    assert row(ref).position == 21


@pytest.mark.parametrize("ordered", [False, True])
def test_large_intents_are_leased_a_few_megabytes_at_a_time(ordered):
    motive.handler(Mail, ordered=ordered)(lambda intent, delivery: None)
    start(deploy(A=state(entry=[motive.emit(lambda step: [Mail(text=LARGE)] * 60)])))
    (kind,) = [kind for kind in job_kinds({None}) if kind.name == "Mail"]
    kind.note_time(0.001, 100)  # after quick jobs, it leases many ahead
    leased = [row for job in kind.lease(1000, "worker", alone=False) for row in job.rows]
    assert 10 < len(leased) < 25


def test_a_told_event_that_cannot_be_moved_leaves_a_record_and_holds_back_only_its_own_line(monkeypatch, caplog):
    def add(queued):
        queued = list(queued)
        if any("poison" in message.payload for _, message in queued):
            raise OperationalError("out of memory")
        usual(queued)

    chart, usual = deploy(A=state(HEAR)), messages.add
    ref, other = start(chart), start(chart, id=2)
    sender = sender_to(ref, "first", "poison", "last")
    queue(other, Heard(text="other"))
    with monkeypatch.context() as patch:
        patch.setattr(messages, "add", add)
        with fast_forward(timedelta(hours=1)):
            assert (lines(ref), lines(other)) == (["first"], ["other"])
    assert records(ref=sender) == ["intent-failed"] * (telling.ATTEMPTS - 1) + ["intent-exhausted"]
    assert "A batch of told events failed" in caplog.text
    ops.retry(sender, **OPERATOR)
    assert lines(ref) == ["first", "poison", "last"]


def test_a_told_event_that_is_due_again_is_not_given_to_the_handler_of_an_intent_with_its_name():
    class Namesake(motive.Intent, name="Heard"): ...

    delivered = []
    motive.handler(Namesake)(lambda intent, delivery: delivered.append(intent))
    ref = start(deploy(A=state(HEAR)))
    sender_to(ref, "told")
    OutboxIntent.objects.update(due_at=sql.now(), attempts=1, troubled=True)
    assert lines(ref) == ["told"] and not delivered


def test_a_rate_is_kept_in_few_rows_however_many_have_started():
    motive.handler(Mail, rate="40/d")(lambda intent, delivery: None)
    ref = start(deploy(A=state(on(Go).emit(lambda step: Mail()))))
    for _ in range(41):
        fire(ref, Go()), inline.run_jobs({None})
    assert Permit.objects.count() <= 2 and OutboxIntent.objects.count() == 1
    with travel(DAY - timedelta(minutes=1)):
        assert drain() == 0
    with travel(DAY):
        assert drain() == 1


@pytest.mark.postgres
@pytest.mark.parametrize("statistics", ["stale", "fresh"])
def test_taking_a_deferred_event_reads_none_of_the_others(statistics):
    ref = start(deploy(Busy=state(on(Go, "Idle"), defer=[Heard]), Idle=state(on(Heard, "Busy"))))
    queue(ref, Heard(text="")), drain()
    copy_row(Message.objects.get(), "generate_series(2, 5000)")
    if statistics == "fresh":
        sql.execute(f"ANALYZE {sql.MESSAGE}")
    with explained() as work, travel(30 * DAY):
        fire(ref, Go()), drain()
    assert not costlier_than(500, work)
    assert Message.objects.count() == 4999


@pytest.mark.postgres
def test_pruning_does_not_read_the_rows_again_that_it_keeps_for_their_request_ids():
    chart = deploy(A=state(on(Go)), step_retention=2)
    ref = start(chart)
    services.advance(chart, ref, Go(), actor=SYSTEM, request_id="first")
    step = DiaryEntry.objects.values().get(position=2)
    DiaryEntry.objects.bulk_create(DiaryEntry(**step | {"position": n, "request_id": n}) for n in range(3, 3001))
    Instance.objects.update(position=3000)
    drain(), fire(ref, Go(), Go(), Go())
    with explained() as work:
        retention.prune(sql.now())
    assert not costlier_than(50, work)
    assert DiaryEntry.objects.count() == 2999 + 2
    with travel(8 * DAY):
        drain()
    assert list(DiaryEntry.objects.values_list("position", flat=True).order_by("position")) == [3002, 3003]


def a_family_with_every_kind_of_row(size):
    motive.handler(Mail, attempts=1)(lambda intent, delivery: 1 / 0)
    waiting = state(
        after(DAY, "End"),
        on(TurnBack, "End"),
        entry=[motive.emit(lambda step: Mail())],
        activities=[motive.activity(lambda call: None)],
    )
    deploy(name="leg", A=waiting, End=state(base=motive.Final))
    recall = on(Go).tell(lambda step: list(step.children.values())[::2], lambda step: TurnBack())
    return start(deploy(Away=state(COUNT, JOIN, recall, children=trucks("leg"))), *range(size))


@pytest.mark.postgres
def test_no_statement_is_quadratic_on_the_statistics_of_empty_tables():
    size = 200
    registry.charts.clear(), handlers.registered.clear()  # a look for due work may read a stale table once for each
    analyze_while_empty(lambda: a_family_with_every_kind_of_row(size))
    with explained() as work:
        ref = a_family_with_every_kind_of_row(size)
        inline.run_jobs({None}), fire(ref, Go()), children(ref), health.report()
        for find in (trouble.children, trouble.awaited_in_trouble):
            assert find(row(ref).number, sql.now()).values_list("number")
        with travel(2 * DAY):
            assert lines(ref)[-1] == "all"
        ops.erase(ref, **OPERATOR)
    assert not costlier_than(10 * size, work)
