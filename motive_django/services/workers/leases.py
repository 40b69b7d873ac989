"""Renews the leases of work in progress, from a thread that has a connection only while it renews."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from motive_django.conf import get_settings
from motive_django.services.step.reporting import log
from motive_django.stores import sql

RENEWALS = 3  # per lease, so that one can be missed
TICK = 0.1  # seconds between looks; keeping a lease must cost a short job no signal to this thread


@dataclass(eq=False)
class Lease:
    renew: Callable[[], object]
    renew_at: float
    until: float = float("inf")  # the time past which it is left to lapse


_leases: set[Lease] = set()


@contextmanager
def renewed(renew: Callable[[], object]) -> Iterator[Lease]:
    lease = Lease(sql.in_this_schema(renew), _next_renewal())
    _leases.add(lease)
    try:
        _start_keeper()
        yield lease
    finally:
        _leases.discard(lease)


def _next_renewal() -> float:
    return time.monotonic() + get_settings().LEASE.total_seconds() / RENEWALS


@cache
def _start_keeper() -> None:
    threading.Thread(target=_keep, name="motive-leases", daemon=True).start()


def _keep() -> None:
    while True:
        time.sleep(TICK)
        for lease in _leases.copy():
            if lease.renew_at <= time.monotonic() < lease.until:
                lease.renew_at = _next_renewal()
                try:
                    try:
                        lease.renew()
                    finally:
                        sql.connection().close()
                except Exception:
                    log.warning("Could not renew a lease.", exc_info=True)


def _forget() -> None:
    _leases.clear()
    _start_keeper.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
