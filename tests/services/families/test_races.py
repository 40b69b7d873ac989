"""Families under real workers, while their members race each other or a worker is killed."""

import json
import os
import signal
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import count
from multiprocessing import get_context
from threading import Barrier

import pytest
from django.core.management import call_command
from django.db import connections

from motive_django import SYSTEM, Ref, Refused, services
from motive_django.models import EffectClaim, Instance, Message, OutboxIntent
from motive_django.services import ops
from motive_django.services.step.reporting import CRASH_POINTS, crash_hooks
from motive_django.testing import travel
from tests.app.charts.families import Arrive, Convoy, Crossing, Depart, Disband, Ferry, Radio
from tests.services.families.kit import OPERATOR, arrive, chart_of, children, fire, load, records, row, start
from tests.support.gateway import Gateway
from tests.support.locks import threads
from tests.support.servers import wait_until

pytestmark = pytest.mark.heavy
ROUNDS = 18


@pytest.fixture
def gateway(processes, request):
    """Unless a test asks otherwise it ignores keys, so that a second run of an effect is a second charge."""
    with Gateway(honours_keys=getattr(request, "param", False)) as gateway:
        processes.env["GATEWAY_URL"] = gateway.url
        yield gateway


@pytest.fixture
def workers(processes, gateway):
    """A worker tries again after a deadlock, so only its log or a failure record would tell of one."""
    started = processes.motive_workers(2, "--concurrency", "4")
    yield
    assert [worker.output for worker in started if "deadlock" in worker.output or "Traceback" in worker.output] == []
    assert not records(open=True) and "message-failed" not in records()


def at_once(*calls):
    barrier = Barrier(len(calls))
    with threads() as spawn:
        for running in [spawn(lambda call=call: (barrier.wait(), call())) for call in calls]:
            running.result()


def wait_until_idle():
    """It looks in one statement, since work moves between these tables."""
    pending = (
        OutboxIntent.objects.values("instance")
        .union(Message.objects.exclude(name="after:Driving").values("instance"))
        .union(EffectClaim.objects.filter(spent=False).values("instance"))
    )
    wait_until(lambda: not pending.exists(), what="the workers to be idle")


def events(ref):
    return [entry.event for entry in services.history(chart_of(ref), ref, actor=SYSTEM)]


def departed(id):
    fire(ref := start(Convoy, "a", "b", id=id), Depart())
    return ref


def test_the_last_two_children_finish_together_and_the_parent_hears_once_of_each_and_of_all(workers):
    convoys = [departed(id) for id in range(ROUNDS)]
    for ref in convoys:
        at_once(*(partial(arrive, truck) for truck in children(ref)))
    wait_until_idle()
    for ref in convoys:
        assert events(ref) == ["start", "Depart", "TruckDone", "TruckDone", "AllIn"]
        assert sorted(load(ref).context.lines) == ["a Arrived", "b Arrived"]


def test_a_child_that_finishes_while_its_parent_leaves_does_not_count_for_the_next_entry(workers):
    def arrive_unless_turned_back(truck):
        with suppress(Refused):
            fire(truck, Arrive())

    convoys = [departed(id) for id in range(ROUNDS)]
    for ref in convoys:
        at_once(partial(arrive_unless_turned_back, children(ref)[0]), partial(fire, ref, Disband(), Depart()))
    wait_until_idle()
    for ref in convoys:
        racer, other, *new = children(ref)
        assert events(racer)[1:] in (["Arrive"], ["TurnBack"]) and events(other)[1:] == ["TurnBack"]
        assert events(ref)[2:] in (["Disband", "Depart"], ["TruckDone", "Disband", "Depart"])
        arrive(*new)
    wait_until_idle()
    assert all(events(ref)[-4:] == ["Depart", "TruckDone", "TruckDone", "AllIn"] for ref in convoys)


def check_paid_once_and_refunded(gateway, ref):
    (charge,) = gateway.charges(ref)
    assert events(ref) == ["start", "after:Queueing", "TurnBack"]
    assert load(ref).context.payment == charge["id"] and list(charge["refunds"].values()) == ["5"]


def test_a_cancel_that_arrives_during_a_childs_charge_waits_for_it_and_then_refunds_it(gateway, workers):
    gateway.hang()
    (crossing,) = children(ferry := start(Ferry, "a"))
    wait_until(EffectClaim.objects.exists, what="the charge to begin")
    fire(ferry, Disband())
    wait_until(Message.objects.filter(instance=row(crossing), name="TurnBack").exists, what="the cancel to arrive")
    assert load(ferry).done and load(crossing).state == ("Queueing",)
    gateway.resume(), wait_until_idle()
    check_paid_once_and_refunded(gateway, crossing)


def test_cancels_that_race_the_charges_of_children_leave_each_paid_once_and_refunded(gateway, workers):
    for id in range(ROUNDS // 3):
        fire(start(Ferry, *"abc", id=id), Disband())
    wait_until_idle()
    crossings = Instance.objects.filter(chart=Crossing.name).values_list("ref", flat=True)
    assert len(crossings) == len(gateway.charges()) == ROUNDS
    for ref in crossings:
        check_paid_once_and_refunded(gateway, Ref(ref))


def test_two_instances_that_tell_each_other_at_once_each_hear_everything_once_and_in_order(workers):
    one = start(Convoy, id=1)
    other = start(Convoy, id=2, peer=one)
    ops.repair(one, state="Depot", context={"peer": other}, **OPERATOR)
    texts = [str(number) for number in range(10 * ROUNDS)]
    at_once(*(partial(fire, ref, *(Radio(text=text) for text in texts)) for ref in (one, other)))
    wait_until_idle()
    assert load(one).context.lines == load(other).context.lines == texts


def kill_at_each_boundary(processes, give_work):
    """Kill a worker at the first boundary of some work, another at the second of the same work anew, and so on.

    A new worker follows each, once the leases have lapsed. Gives the boundaries, and the refs that `give_work` gave.
    """
    code = f"from {__name__} import kill_workers, {give_work.__name__} as work; kill_workers(work)"
    output = processes.script(code).wait()
    return json.loads(output.splitlines()[-1])


def kill_workers(give_work):
    """Runs in a process of its own, and forks the workers, which is far quicker than starting each."""
    killed_at, refs = [], []

    def run_worker(last_boundary=None, later=timedelta(0)):
        connections.close_all()
        passed, (report, tell) = count(1), os.pipe()

        def reach(point):
            if next(passed) == last_boundary:
                os.write(tell, point.encode())
                os.kill(os.getpid(), signal.SIGKILL)

        def work():
            crash_hooks.update({point: partial(reach, point) for point in CRASH_POINTS})
            with travel(later):
                call_command("motive_worker", "--once", skip_checks=True)

        (worker := get_context("fork").Process(target=work)).start()
        worker.join()
        assert worker.exitcode in (0, -signal.SIGKILL)
        return worker.exitcode and os.read(report, 100).decode()

    for number in count(1):
        refs.append(give_work(number))
        if not (point := run_worker(number)):
            break
        killed_at.append(point)
        run_worker(later=timedelta(minutes=20))
    print(json.dumps([killed_at, refs]))


def tell_a_peer(number):
    receiver = start(Convoy, id=f"receiver-{number}")
    fire(start(Convoy, id=number, peer=receiver), Radio(text="hello"))
    return receiver


def set_a_timer_with_an_effect(number):
    return services.start(Crossing, number, actor=SYSTEM).ref


def test_a_told_event_is_applied_once_whichever_boundary_its_worker_dies_at(processes):
    killed_at, refs = kill_at_each_boundary(processes, tell_a_peer)
    moving = ["after_lock", "before_write", "before_commit", "after_commit"]
    applying = ["after_lock", "before_write", "after_write", "before_commit", "after_commit"]
    assert Counter(killed_at) >= Counter(moving + applying)
    assert [load(Ref(ref)).context.lines for ref in refs] == [["hello"]] * len(refs)
    assert not (records() or Message.objects.exists() or OutboxIntent.objects.exists())


@pytest.mark.parametrize("gateway", [True], indirect=True, ids=["keyed"])
def test_a_timer_charges_once_whichever_boundary_its_worker_dies_at(processes, gateway):
    killed_at, refs = kill_at_each_boundary(processes, set_a_timer_with_an_effect)
    assert set(killed_at) == set(CRASH_POINTS)
    for ref in map(Ref, refs):
        assert events(ref) == ["start", "after:Queueing"]
        assert [charge["id"] for charge in gateway.charges(ref)] == [load(ref).context.payment]
    assert not (records(open=True) or Message.objects.exists() or OutboxIntent.objects.exists())
