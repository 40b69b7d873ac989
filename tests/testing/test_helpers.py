"""motive_django.testing, in a plain TestCase."""

from datetime import timedelta

from django.contrib.auth.models import Group
from django.db import connection
from django.test import TestCase

import motive_django as motive
from motive_django import SYSTEM, after, on, services
from motive_django.models import Failure
from motive_django.stores import sql
from motive_django.testing import Crash, crash_at, drain, fast_forward, seed, travel
from tests.support.refusals import refused


class Ring(motive.Command): ...


class Rung(motive.Intent): ...


class Volume(motive.Context):
    level: int = 1


class Bell(motive.Chart[Volume]):
    name = "bell"

    class Quiet(motive.State):
        transitions = [on(Ring, "Loud").emit(lambda step: [Rung(), Rung()])]

    class Loud(motive.State):
        transitions = [after(timedelta(hours=1), "Quiet")]


class Clock(motive.Chart):
    name = "bell-clock"

    class Ticking(motive.State):
        transitions = [after(timedelta(hours=1), "Striking")]

    class Striking(motive.State):
        transitions = [after(timedelta(milliseconds=10), "Ticking").emit(lambda step: Rung())]


class HelpersInATestCase(TestCase):
    def setUp(self):
        services.start(Bell, 1, actor=SYSTEM)

    def ring(self):
        return services.advance(Bell, 1, Ring(), actor=SYSTEM)

    def state(self):
        return services.load(Bell, 1, actor=SYSTEM).state

    def test_drain_does_what_is_due_and_travel_makes_more_due(self):
        motive.handler(Rung)(lambda intent, delivery: Group.objects.create(name=delivery.key))
        self.ring()
        assert (drain(), Group.objects.count(), self.state()) == (2, 2, ("Loud",))
        with travel(timedelta(minutes=40)):
            assert drain() == 0
            with travel(timedelta(minutes=40)):
                assert (drain(), self.state()) == (1, ("Quiet",))

    def test_fast_forward_stops_at_each_timer_and_puts_the_clock_back(self):
        rung, began = [], sql.now()
        motive.handler(Rung)(lambda intent, delivery: rung.append((sql.now() - began) // timedelta(minutes=1)))
        services.start(Clock, 1, actor=SYSTEM)
        with fast_forward(timedelta(hours=5.5)):
            assert rung == [60, 120, 180, 240, 300] and (sql.now() - began) // timedelta(minutes=1) == 330
            with fast_forward(timedelta(hours=1)):
                assert rung[5:] == [360]
        assert sql.now() - began < timedelta(minutes=1)

    def test_fast_forward_waits_out_each_back_off(self):
        motive.handler(Rung, attempts=6)(lambda intent, delivery: 1 / 0)
        self.ring()
        with fast_forward(timedelta(minutes=5)):
            assert Failure.objects.count() == 12 and services.status(Bell, 1, actor=SYSTEM) == "faulted"

    def test_fast_forward_waits_out_a_rate(self):
        rung, began = [], sql.now()
        motive.handler(Rung, rate="1/h")(lambda intent, delivery: rung.append((sql.now() - began).seconds // 60))
        self.ring()
        with fast_forward(timedelta(days=1)):
            assert rung == [0, 60]

    def test_drain_awaits_an_async_handler_in_the_tests_transaction(self):
        @motive.handler(Rung)
        async def ring(intent, delivery):
            await Group.objects.acreate(name=delivery.key)

        self.ring()
        assert (drain(), Group.objects.count()) == (2, 2)

    def test_a_handlers_database_error_does_not_spoil_the_test(self):
        motive.handler(Rung)(lambda intent, delivery: Group.objects.create(name="one name"))
        self.ring(), drain()
        assert Group.objects.count() == 1 and "IntegrityError" in Failure.objects.get().detail

    def test_nor_does_its_failed_read(self):
        motive.handler(Rung)(lambda intent, delivery: connection.cursor().execute("SELECT * FROM nowhere"))
        self.ring(), drain()
        assert Failure.objects.count() == 2

    def test_a_handler_can_use_run_once_and_its_record_outlives_a_failure(self):
        runs = []

        @motive.handler(Rung)
        def ring_once(intent, delivery):
            services.run_once(delivery.key, lambda: runs.append(delivery.key) or "rung")
            assert delivery.attempt == 2

        self.ring(), drain()
        with travel(timedelta(minutes=1)):
            assert drain() == 2
        assert len(runs) == 2 and services.status(Bell, 1, actor=SYSTEM) == "running"

    def test_crash_at_fails_at_its_boundary_and_only_within_its_block(self):
        with crash_at("before_commit"), self.assertRaises(Crash):
            self.ring()
        assert self.state() == ("Quiet",)
        with crash_at("after_commit"), self.assertRaises(Crash), self.captureOnCommitCallbacks(execute=True):
            self.ring()
        assert self.state() == ("Loud",)

    def test_an_unknown_boundary_is_named(self):
        with self.assertRaisesMessage(motive.MotiveError, 'Did you mean "before_commit"?'), crash_at("before-commit"):
            pass

    def test_seed_writes_any_snapshot(self):
        ref = seed(Bell, actor=SYSTEM, state="Loud", context=Volume(level=3))
        assert services.load(Bell, ref, actor=SYSTEM)[2:4] == (("Loud",), Volume(level=3))
        for code, broken in [
            ("draft-unreadable", {"state": "Gone"}),
            ("draft-unreadable", {"context": "{"}),
            ("draft-unreadable", {"context": {"level": "high"}}),
            ("version-mismatch", {"version": 2}),
        ]:
            seed(Bell, 1, actor=SYSTEM, **broken)
            with refused(code):
                self.state()


def test_drain_can_raise_what_a_handler_raised(alice):
    @motive.handler(Rung)
    def ring(intent, delivery):
        raise LookupError("No such bell")

    for id in (1, 2):
        services.start(Bell, id, actor=alice)
    services.advance(Bell, 1, Ring(), actor=alice)
    assert drain()
    services.advance(Bell, 2, Ring(), actor=alice)
    with TestCase().assertRaisesMessage(LookupError, "No such bell"):
        drain(raise_errors=True)
