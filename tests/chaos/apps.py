import os
import signal
from contextlib import suppress
from functools import partial

from django.apps import AppConfig

from tests.chaos import journal

IN_HANDLER = "in_handler"  # a point for traps, in a handler that is about to fail


def spring(point):
    """If a trap is set at this boundary, die or stall in it. The rename lets only one process do so."""
    for name in ("SIGKILL", "SIGSTOP"):
        with suppress(FileNotFoundError):
            trap = journal.folder() / f"{point}.{name}"
            trap.rename(f"{trap}.{os.getpid()}")
            os.kill(os.getpid(), signal.Signals[name])


class ChaosConfig(AppConfig):
    name = "tests.chaos"

    def ready(self):
        from motive_django.services.step import reporting
        from tests.chaos.plants import PLANTS

        if os.environ.get("CHAOS_TRAPS"):
            reporting.crash_hooks.update({point: partial(spring, point) for point in reporting.CRASH_POINTS})
        for plant in os.environ.get("CHAOS_PLANT", "").split():
            PLANTS[plant]().start()
