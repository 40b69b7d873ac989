"""Charts for real workers that keep time and recover. They report through files in the folder CLOCKWORK names."""

import os
import threading
import time
from datetime import timedelta
from pathlib import Path

import motive_django as motive
from motive_django import after, on
from motive_django.stores import DjangoSnapshotStore


def report(name, *words):
    with Path(os.environ["CLOCKWORK"], name).open("a") as file:
        file.write(" ".join(map(str, words)) + "\n")


def wait_while(name):
    while Path(os.environ["CLOCKWORK"], name).exists():
        time.sleep(0.02)


class Watched(DjangoSnapshotStore):
    """Reports each read of the scanner's survey."""

    def read_many(self, numbers):
        if threading.current_thread().name != "motive-scanner":
            return super().read_many(numbers)
        report("surveys", "in", os.getpid())
        wait_while("hold-survey")
        report("surveys", "out", os.getpid())
        return super().read_many(numbers)


class Tick(motive.Event):
    number: int


class Wind(motive.Event):
    seconds: float


class Grind(motive.Event): ...


class Ground(motive.Event): ...


class Strike(motive.Event): ...


class Shelve(motive.Event): ...


class Chime(motive.Intent): ...


class Shelved(motive.Intent): ...


class Ticks(motive.Context):
    ticks: list[int] = []


def grind(call):
    report("grinds", call.key)
    wait_while("hold-grind")


def tick():
    return on(Tick).assign(lambda step: {"ticks": [*step.context.ticks, step.event.number]})


class Clockwork(motive.Chart[Ticks]):
    name = "clockwork"
    transitions = [tick(), on(Strike).emit(lambda step: Chime()), on(Shelve).emit(lambda step: Shelved())]

    class Idle(motive.State):
        transitions = [on(Wind, "Wound"), on(Grind, "Grinding")]

    class Wound(motive.State):
        transitions = [after(lambda step: timedelta(seconds=step.event.seconds), "Idle")]

    class Grinding(motive.State):
        activities = [motive.activity(grind, done=Ground)]
        transitions = [on(Ground, "Idle")]


@motive.handler(Chime)
def chime(intent, delivery):
    report("chimes", delivery.key)


@motive.handler(Shelved, queue="clockwork-shelf")
def shelve(intent, delivery): ...


def rollout(version):
    """Version 2 renames the state that has the timer."""

    class Open(motive.State):
        transitions = [tick(), after(timedelta(days=1), "Over")]

    class Over(motive.Final): ...

    class Base(motive.Chart[Ticks]): ...

    members = {"Old" if version == 1 else "New": Open, "Over": Over, "name": "rollout", "version": version}
    if version == 2:
        members["upgrades"] = {1: lambda state, context: (["New" if s == "Old" else s for s in state], context)}
    return type("Rollout", (Base,), members)


if "CLOCKWORK_ROLLOUT" in os.environ:
    Rollout = rollout(int(os.environ["CLOCKWORK_ROLLOUT"]))
