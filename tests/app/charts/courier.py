"""A chart whose handlers write to a file in the folder $COURIER, and misbehave on request."""

import os
import signal
from datetime import timedelta
from pathlib import Path

import motive_django as motive
from motive_django import on
from tests.support.servers import wait_until


class Parcel(motive.Intent):
    label: str


class Freight(Parcel): ...


class Packet(Parcel): ...


class Numbered(Parcel): ...


class Hasty(Parcel): ...


KINDS = {kind.__name__: kind for kind in (Freight, Packet, Numbered, Hasty)}


class Post(motive.Command):
    labels: list[str] = ["plain"]
    kind: str = "Packet"


class Tally(motive.Context):
    posted: int = 0


class Courier(motive.Chart[Tally]):
    name = "courier"

    class Open(motive.State):
        transitions = [
            on(Post)
            .assign(lambda step: {"posted": step.context.posted + 1})
            .emit(lambda step: [KINDS[step.event.kind](label=label) for label in step.event.labels])
        ]


@motive.handler(Packet, attempts=2)
@motive.handler(Freight, queue="freight")
@motive.handler(Numbered, ordered=True)
@motive.handler(Hasty, timeout=timedelta(seconds=0.1))
def carry(intent, delivery):
    folder = Path(os.environ["COURIER"])
    with (folder / "carried").open("a") as carried:
        carried.write(f"{intent.label} {delivery.key} {delivery.attempt} {delivery.position} {os.getpid()}\n")
    if intent.label == "poison":
        os.kill(os.getpid(), signal.SIGKILL)
    if intent.label.startswith("held"):
        gate = folder / f"{intent.label}-{delivery.attempt}"
        if wait_until(lambda: gate.exists() and gate.read_text(), 120) == "fail":
            raise OSError("The van broke down.")
