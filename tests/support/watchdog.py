"""Ends a run that hangs where pytest-timeout cannot help.

Its alarm rings once, and any failure switches it off. So it guards no teardown after a failure, no `finally` that
waits for the thread that hung, and not the interpreter's own wait for threads at the end.
"""

import faulthandler
import os
import sys
from contextlib import suppress
from threading import Timer

import pytest

from tests.support.servers import to_close

GRACE = float(os.environ.get("TEST_GRACE_SECONDS", 60))  # beyond a test's own timeout
STDERR = pytest.StashKey[int]()
TIMER = pytest.StashKey[Timer]()


def _give_up(what, stderr):
    os.write(stderr, f"\n{what} hangs, so this run ends here.\n".encode())
    faulthandler.dump_traceback(stderr)
    for each in list(to_close):
        with suppress(Exception):
            each.close()
    os._exit(1)


def _start(seconds, what, config):
    timer = Timer(seconds, _give_up, [what, config.stash[STDERR]])
    timer.daemon = True
    timer.start()
    return timer


def pytest_configure(config):
    config.stash[STDERR] = os.dup(sys.__stderr__.fileno())  # during a test, the real one is captured


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(item, settings):
    if not item.config.getoption("usepdb"):
        item.stash[TIMER] = _start(settings.timeout + GRACE, item.nodeid, item.config)
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    try:
        return (yield)
    finally:
        if TIMER in item.stash:
            item.stash[TIMER].cancel()


def pytest_unconfigure(config):
    if not hasattr(config, "workerinput"):  # xdist ends its own processes
        _start(GRACE, "A thread that a test left behind", config)
