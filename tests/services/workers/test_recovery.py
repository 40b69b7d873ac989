"""Time and recovery under real workers, with no beat."""

from datetime import UTC, datetime, timedelta
from statistics import median

import pytest
from django.db.models import F

from motive_django import SYSTEM, services
from motive_django.models import Failure, Instance, Message, OutboxIntent, Scanner
from tests.app.charts import clockwork
from tests.app.charts.clockwork import Clockwork, Grind, Tick, Wind
from tests.support.servers import wait_until

PATIENCE = 120
NEVER = datetime(3000, 1, 1, tzinfo=UTC)


@pytest.fixture
def reports(processes, tmp_path):
    processes.env["CLOCKWORK"] = str(tmp_path)
    return lambda name: (tmp_path / name).read_text().splitlines() if (tmp_path / name).exists() else []


def begin(id, *events):
    services.start(Clockwork, id, actor=SYSTEM)
    for event in events:
        services.advance(Clockwork, id, event, actor=SYSTEM)


def settle():
    messages = Message.objects.filter(due_at__lt=NEVER)
    wait_until(lambda: not OutboxIntent.objects.exists() and not messages.exists(), PATIENCE, "the work")


def load(id):
    return services.load(Clockwork, id, actor=SYSTEM)


def check_timers_are_prompt():
    delays = {f"timer{tenths}": tenths / 10 for tenths in (1, 4, 7, 10, 13)}
    for id, seconds in delays.items():
        begin(id, Wind(seconds=seconds))
    settle()
    late = []
    for id, seconds in delays.items():
        _, wound, fired = services.history(Clockwork, id, actor=SYSTEM)
        late.append((fired.at - wound.at).total_seconds() - seconds)
    # The median, so that one stall of a busy machine does not fail the test.
    assert min(late) >= 0 and median(late) < 2, late


def test_of_three_workers_one_scans_and_the_two_that_survive_it_apply_messages_once_and_in_order(
    processes, reports, tmp_path
):
    processes.configure(LEASE=4, SNAPSHOT_STORE="tests.app.charts.clockwork.Watched")
    (hold := tmp_path / "hold-survey").touch()
    services.enqueue(Clockwork, services.start(Clockwork, actor=SYSTEM).id, Tick(number=0), actor=SYSTEM, at=NEVER)
    workers = {worker.popen.pid: worker for worker in [processes.manage("motive_worker") for _ in range(3)]}
    (entered,) = wait_until(lambda: reports("surveys"), PATIENCE)
    renewed = Scanner.objects.get().due_at + timedelta(seconds=1)

    # While one is held in its survey, the others work but do not scan.
    check_timers_are_prompt()
    wait_until(lambda: Scanner.objects.get().due_at > renewed, PATIENCE, "a renewal of the lease")
    assert (reports("surveys"), Scanner.objects.get().ready) == ([entered], False)

    workers[int(entered.split()[1])].kill()
    hold.unlink()
    wait_until(lambda: Scanner.objects.get().ready, PATIENCE, "another worker's pass")
    later = reports("surveys")[1:]
    assert entered not in later
    assert all(left == came.replace("in", "out") for came, left in zip(later[::2], later[1::2], strict=False))

    begin(1)
    for number in range(200):
        twice = [services.enqueue(Clockwork, 1, Tick(number=number), actor=SYSTEM, request_id=number) for _ in "12"]
        assert twice == [True, False]
    settle()
    assert (load(1).context.ticks, load(1).position) == (list(range(200)), 201)
    assert not Failure.objects.exists()


@pytest.mark.postgres
def test_new_celery_workers_finish_all_after_redis_is_flushed_and_the_old_are_killed(
    processes, redis, reports, tmp_path
):
    def queued(name):
        return redis.client.lrange(name, 0, -1)

    processes.configure(redis=redis, LEASE=2)
    (hold := tmp_path / "hold-grind").touch()
    begin("grinder", Grind())
    first = processes.celery(concurrency=1)
    wait_until(lambda: reports("grinds"), PATIENCE)
    first.kill()
    redis.flush()

    begin("backlog"), begin("sleeper")
    processes.script("""
        from motive_django import SYSTEM, services
        from tests.app.charts.clockwork import *
        services.advance(Clockwork, "sleeper", Wind(seconds=1), actor=SYSTEM)
        for number in range(100):
            services.enqueue(Clockwork, "backlog", Tick(number=number), actor=SYSTEM)
            services.advance(Clockwork, "backlog", Strike(), actor=SYSTEM)
            services.advance(Clockwork, "backlog", Shelve(), actor=SYSTEM)
    """).wait()
    assert 0 < len(queued("celery")) < 50 and 0 < len(queued("clockwork-shelf")) < 50
    assert all(b'"eta": null' in message for message in queued("celery"))

    redis.flush()
    hold.unlink()
    processes.celery()
    wait_until(lambda: OutboxIntent.objects.count() == 100 and not Message.objects.exists(), PATIENCE)
    assert load("backlog").context.ticks == list(range(100))
    assert len(set(reports("chimes"))) == 100
    assert [load(id).position for id in ("grinder", "sleeper")] == [3, 3]
    killed, again = reports("grinds")
    assert killed == again

    shelved = OutboxIntent.objects.all().delete()[0]
    check_timers_are_prompt()
    assert (shelved, queued("clockwork-shelf")) == (100, [])
    processes.manage("motive_ready", "--timeout", str(PATIENCE)).wait()


@pytest.mark.once
def test_a_rolling_deploy_loses_nothing_and_the_new_version_becomes_ready(processes, reports):
    old, new, ids = clockwork.rollout(1), clockwork.rollout(2), range(6)

    def enqueue(chart, numbers):
        for number in numbers:
            for id in ids:
                services.enqueue(chart, id, Tick(number=number), actor=SYSTEM)

    def only_timers_are_left():
        return not Message.objects.filter(kind="event").exists()

    for id in ids:
        services.start(old, id, actor=SYSTEM)
    processes.manage("motive_worker", CLOCKWORK_ROLLOUT="1")
    enqueue(old, range(3))
    wait_until(only_timers_are_left, PATIENCE)
    wait_until(lambda: Scanner.objects.filter(ready=True), PATIENCE)

    services.ops.pause(paused := services.load(old, 0, actor=SYSTEM).ref, actor=SYSTEM, reason="It keeps old mail.")
    enqueue(old, range(3, 6))
    enqueue(new, range(6, 9))
    processes.manage("motive_worker", CLOCKWORK_ROLLOUT="2")
    probe = processes.manage("motive_ready", "--timeout", str(PATIENCE), CLOCKWORK_ROLLOUT="2")
    probe.wait()
    services.ops.resume(paused, actor=SYSTEM, reason="Both versions are running.")
    enqueue(new, range(9, 12))
    wait_until(only_timers_are_left, PATIENCE)

    # Other processes cannot travel, so the day passes in the rows.
    Message.objects.update(due_at=F("created_at"))
    Instance.objects.update(mail_due=F("created_at"), timer_due=F("created_at"))
    settle()
    ends = [services.load(new, id, actor=SYSTEM) for id in ids]
    assert [(end.state, end.context.ticks) for end in ends] == [(("Over",), list(range(12)))] * len(ids)
    assert Scanner.objects.filter(ready=True).count() == 2
    assert not Failure.objects.exclude(ref=paused, kind__in=["pause", "parked", "resume"])
