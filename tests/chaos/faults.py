"""What is done to the site. Each fault undoes itself before it returns, and gives False if it found no victim."""

import os
import signal
import time
from contextlib import suppress
from functools import partial, wraps
from threading import Lock

from celery import Celery

from motive_django.services.step.reporting import CRASH_POINTS
from motive_django.services.workers.wakeups import TASK
from tests.chaos import journal
from tests.chaos.apps import IN_HANDLER

STALL = (1.6, 2.6)  # seconds: past the leases of intents and of effects
TRAP_SECONDS = 3


def strike(site, pid, number, random):
    try:
        os.kill(pid, number)
    except ProcessLookupError:
        return False
    if number == signal.SIGSTOP:
        resume_later(site, pid, random)
    return True


def resume_later(site, pid, random):
    time.sleep(random.uniform(*STALL))
    journal.write("stalls", site.folder, pid=pid, until=time.time())
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGCONT)


def one_of(name, site, random):
    return random.choice(site.workers) if name == "worker" else name


def hit_process(name, number, site, random):
    pids = site.working_processes(one_of(name, site, random))
    return bool(pids) and strike(site, random.choice(pids), number, random)


def trap(points, number, site, random):
    """A random moment seldom falls between two statements, so the next process to get there strikes itself."""
    path = site.folder / f"{random.choice(points)}.{number.name}"
    lock = site.locks.setdefault(path.name, Lock())
    if not lock.acquire(blocking=False):
        return False
    path.touch()
    deadline = time.monotonic() + TRAP_SECONDS
    while path.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    path.unlink(missing_ok=True)
    sprung = next(site.folder.glob(f"{path.name}.*"), None)
    if sprung:
        sprung.unlink()
    lock.release()
    if sprung and number == signal.SIGSTOP:
        resume_later(site, int(sprung.suffix[1:]), random)
    return bool(sprung)


def outage_of(server):
    """A server suffers one outage at a time."""

    def decorate(outage):
        @wraps(outage)
        def fault(site, random):
            name = one_of(server, site, random)
            with site.locks[name]:
                outage(site, random, name)
                site.back_at[name] = time.monotonic()
            return True

        return fault

    return decorate


def kill_and_start(site, random, name):
    site.running[name].kill()
    site.start(name)


@outage_of("postgres")
def crash_postgres(site, random, name):
    site.postgres.crash()
    site.postgres.start()


@outage_of("redis")
def kill_redis(site, random, name):
    site.redis.kill()
    time.sleep(random.uniform(0, 0.5))
    site.redis.start()


@outage_of("redis")
def hang_redis(site, random, name):
    site.redis.hang()
    time.sleep(random.uniform(*STALL))
    site.redis.resume()


def flush_redis(site, random):
    with site.locks["redis"]:
        site.redis.flush()
    return True


def double_wakeups(site, random):
    app = Celery(broker=site.redis.url, set_as_current=False, fixups=[])
    with site.locks["redis"], app, app.connection_for_write() as broker:
        for _ in range(random.randint(2, 10)):
            app.send_task(TASK, [None], connection=broker, ignore_result=True)
    return True


# Each kind with its weight. Those that stop the whole site for a second or more are the rarer ones.
MENU = {
    "kill a web process": (16, partial(hit_process, "web", signal.SIGKILL)),
    "kill a worker process": (14, partial(hit_process, "worker", signal.SIGKILL)),
    "kill at a boundary": (28, partial(trap, CRASH_POINTS, signal.SIGKILL)),
    "stall a web process": (4, partial(hit_process, "web", signal.SIGSTOP)),
    "stall a worker process": (5, partial(hit_process, "worker", signal.SIGSTOP)),
    "stall at a boundary": (8, partial(trap, CRASH_POINTS, signal.SIGSTOP)),
    "stall in a failing handler": (2, partial(trap, [IN_HANDLER], signal.SIGSTOP)),
    "kill gunicorn": (1, outage_of("web")(kill_and_start)),
    "kill a whole worker": (2, outage_of("worker")(kill_and_start)),
    "crash PostgreSQL": (3, crash_postgres),
    "kill Redis": (3, kill_redis),
    "hang Redis": (2, hang_redis),
    "flush Redis": (6, flush_redis),
    "double wake-ups": (8, double_wakeups),
}


def schedule(menu, random):
    """Shuffled decks of the menu. The first has each kind once, so that a short run meets them all."""
    deck = list(menu)
    while deck:
        random.shuffle(deck)
        yield from deck
        deck = [kind for kind, (weight, _) in menu.items() for _ in range(weight)]
