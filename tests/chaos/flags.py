"""Files by which a fault reaches into the site's own code. Whoever meets one leaves a mark, so the fault counts."""

import os
import signal
from contextlib import contextmanager, suppress

from tests.chaos import journal

IN_HANDLER = "in_handler"  # a point for traps, in a handler that is about to fail
SLOW, HUNG, HELD_OPEN = "slow", "hung", "held_open"
STUCK, LOCKED = "stuck", "locked"
BACKLOG, PROBING, PLEDGING, ERASURE = "backlog", "probing", "pledging", "erasure"  # each is a cue for an accomplice


def take(name):
    """Whether this trap is set. The rename lets only one caller take it, and says which process that is."""
    with suppress(FileNotFoundError):
        trap = journal.folder() / name
        return trap.rename(f"{trap}.{os.getpid()}")
    return None


def spring(point):
    """If a trap is set at this boundary, die or stall in it."""
    for name in ("SIGKILL", "SIGSTOP"):
        if take(f"{point}.{name}"):
            # To this thread. If the signal went to the process, this thread could run on until another one took it.
            signal.raise_signal(signal.Signals[name])


def is_raised(name):
    """Unlike a trap, a flag is for everybody, until the fault lowers it."""
    if found := (journal.folder() / name).exists():
        (journal.folder() / f"{name}.met").touch()
    return found


@contextmanager
def raised(folder, name):
    """Gives a function that says whether anybody has met the flag."""
    (mark := folder / f"{name}.met").unlink(missing_ok=True)
    (folder / name).touch()
    try:
        yield mark.exists
    finally:
        (folder / name).unlink()
