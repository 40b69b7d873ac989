"""The checker of the chaos run can fail, and workers survive what a deploy does to them."""

import signal
from collections import defaultdict
from functools import partial
from types import SimpleNamespace

import pytest

from tests.chaos import checker, faults, journal, soak
from tests.chaos.apps import IN_HANDLER
from tests.chaos.run import Plan, Run
from tests.chaos.site import Site, migrated_postgres
from tests.conftest import need
from tests.support.processes import Processes
from tests.support.servers import Postgres, Redis, wait_until

pytestmark = pytest.mark.once

KILL_AFTER_COMMIT = {"kill": (1, partial(faults.trap, ["after_commit"], signal.SIGKILL))}
STALL_IN_HANDLER = {"stall": (1, partial(faults.trap, [IN_HANDLER], signal.SIGSTOP))}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    need(Postgres.available() and Redis.available(), "PostgreSQL or Redis")
    with migrated_postgres(tmp_path_factory.mktemp("chaos")) as postgres:
        yield postgres


@pytest.mark.parametrize(
    ("plant", "menu", "violation"),
    [
        # The token still keeps the second writer out, so it is refused where it should have waited its turn.
        ("no_row_lock", {}, "refused for no reason"),
        ("no_fence", STALL_IN_HANDLER, "lapsed worker overwrote its successor"),
        ("limit_ignored", {}, "limit passed"),
        ("outbox_after_commit", KILL_AFTER_COMMIT, "committed intent lost"),
        ("request_id_ignored", {}, "request applied twice"),
        ("claim_released_on_timeout", {}, "charged twice"),
    ],
)
def test_the_checker_catches_a_planted_fault(server, tmp_path, plant, menu, violation):
    # Plants can leave work that is never done, so the run does not wait for it.
    limits = {"faults": 4 * len(menu), "operations": 300, "deadline": 60, "patience": 4 * (plant == "limit_ignored")}
    # A planted fault does harm only when a race or a kill meets it, which a run this short can miss.
    for seed in range(1, 5):
        (folder := tmp_path / str(seed)).mkdir()
        with Site(server, folder, plant, ["prefork"] if menu else ["motive_worker"]) as site:
            found = Run(site, Plan(seed, 0, **limits), menu).perform()
        if violation in found:
            break
    assert violation in found, found


def test_the_checker_catches_work_that_starves_though_it_is_done_in_the_end(server, tmp_path):
    plants = "one_handler_comes_last one_chart_comes_last told_events_come_last"
    with Site(server, tmp_path, plants, ["motive_worker"]) as site:
        found = Run(
            site, Plan(1, checker.MAX_WAIT + 3, faults=0, operations=300, deadline=60, patience=30), {}
        ).perform()
    assert found.keys() == {"job starved", "message starved", "told event starved"}, found
    assert {name for name, *_ in found["job starved"]} == {"Awaited"}


def test_the_checker_catches_each_fault_that_is_planted_in_families_and_passes_a_run_with_none(server, tmp_path):
    with Site(server, tmp_path) as site:
        site.launchers["other"].script("from tests.chaos.families.plants import main; main()").wait()
        seen = checker.Evidence(site.url, tmp_path, site.gateways["keyed"].charges())
    trips = {head.ref: id for id, head in seen.heads.items()}
    found = defaultdict(set)
    for kind, examples in checker.violations(seen).items():
        for example in examples:
            head = seen.heads[example["reference"] if isinstance(example, dict) else example]
            found[trips[head.parent or head.ref].split("-")[0]].add(kind)
    assert "no_fault-joined" in seen.heads
    expected = {
        "child_left_out": {"wrong number of children"},
        "told_event_lost": {"told event lost"},
        "told_event_copied": {"told event applied twice"},
        "deferred_newest_first": {"told events out of order"},
        "deferred_never_offered": {"deferred event never offered", "told event lost", "parent waits in vain"},
        "news_lost": {"parent waits in vain"},
        "news_copied": {"child counted twice"},
        "all_done_after_the_first": {"joined too early", "told event lost"},
        "cancel_lost": {"cancel lost"},
        "failure_not_queued": {"timer's effect came to nothing"},
        "claim_released_on_timeout": {"charged twice", "charge that nobody sees"},
    }
    assert found.keys() == expected.keys()
    assert {plant: kinds & found[plant] for plant, kinds in expected.items()} == expected


def test_the_checker_imports_none_of_the_engine(tmp_path):
    code = "import sys, tests.chaos.checker; assert not {'motive_django', 'django'} & sys.modules.keys()"
    Processes(tmp_path, "").python("-c", code).wait()


def test_the_checker_notices_deliveries_that_break_each_rule():
    def judge(*arrivals):
        attempts = [{"id": "t", "position": at, "name": "Ordered", "op": "", "key": key} for at, key in arrivals]
        committed = {("t", position, "Ordered", ""): 0 for position in (2, 3)}
        delivered = dict.fromkeys(map(checker.intent_of, attempts))
        seen = SimpleNamespace(attempts=attempts, intents=committed, deliveries=delivered, waiting={})
        return [kind for kind, _ in checker.intents(seen)]

    assert judge((2, "a"), (3, "b"), (2, "a")) == []
    assert judge((3, "b"), (2, "a")) == ["ordered intent overtaken"]
    assert judge((2, "a"), (3, "b"), (3, "c")) == ["intent under two keys"]
    assert judge((2, "a"), (3, "a")) == ["two intents under one key"]
    assert judge((2, "a"), (3, "b"), (4, "c")) == ["uncommitted intent delivered"]


@pytest.mark.parametrize("measure", soak.LIMITS)
def test_the_soak_allows_a_warm_up_but_no_steady_growth(measure):
    def samples(values):
        return [dict.fromkeys(soak.LIMITS, 1) | {measure: value} for value in values]

    assert not soak.violations(samples([100, 500] + [900] * 7))
    assert soak.violations(samples(range(0, 900, 100)))


def emit(site, name, count):
    """Commit `count` intents, which a worker takes in batches."""
    site.launchers["other"].script(f"""
        from motive_django import SYSTEM, services
        from tests.chaos.charts.work import Add, Tally
        services.start(Tally, "{name}", actor=SYSTEM)
        services.advance(Tally, "{name}", Add(op="", intents=["Slow"] * {count}), actor=SYSTEM)
    """).wait()


@pytest.mark.parametrize("kind", ["celery", "motive_worker"])
def test_a_worker_rides_out_a_database_restart_and_leaves_no_claim_on_sigterm(server, tmp_path, kind):
    def delivered(id):
        return [attempt["key"] for attempt in journal.read(tmp_path, "deliveries") if attempt["id"] == id]

    def waiting():
        return dict(site.query("SELECT key, fence FROM motive_django_outboxintent"))

    with Site(server, tmp_path) as site:
        launcher = site.launchers["other"]
        worker = launcher.celery() if kind == "celery" else launcher.manage("motive_worker")
        emit(site, "before", 150)
        wait_until(lambda: delivered("before"), 90)
        server.crash()
        worker.wait_for("OperationalError")
        server.start()
        wait_until(lambda: not waiting(), 90)
        assert len(set(delivered("before"))) == 150

        emit(site, "after", 5000)
        wait_until(lambda: len(delivered("after")) > 50, 90)
        worker.popen.terminate()
        worker.wait()
        left = waiting()
        assert left and not any(left.values())
        assert len(set(left) | set(delivered("after"))) == len(left) + len(delivered("after")) == 5000


def test_a_busy_celery_worker_outlives_redis(server, tmp_path):
    with Site(server, tmp_path) as site:
        emit(site, "busy", 5000)
        worker = site.launchers["other"].celery(concurrency=1)
        # One message is at work and another is prefetched, but there is room for more.
        wait_until(lambda: journal.read(tmp_path, "deliveries") and site.redis.client.hlen("unacked") in (1, 2), 90)
        site.redis.kill()
        worker.wait_for("Cannot connect to redis")
        site.redis.start()
        wait_until(lambda: worker.output.count("Connected to redis") == 2, 90)
