"""The site under test: PostgreSQL, Redis, two gateways, gunicorn and three kinds of worker, all on loopback."""

import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Lock
from typing import NamedTuple

import psycopg

from tests.support.gateway import Gateway
from tests.support.processes import Processes
from tests.support.servers import HOST, Postgres, Redis, free_port, wait_until

TEMPLATE = "migrated"
WORKERS = ("prefork", "threads", "motive_worker")  # the first two are pools of Celery
THREADS = 4  # of each worker
RECONNECT_SECONDS = 4  # that Celery may take to find Redis again
FATAL = "Unrecoverable error"  # how Celery announces its end


class Usage(NamedTuple):
    kibibytes: int
    threads: int
    is_suspended: bool


def usage(server):
    """What each living process of a server uses, by pid."""
    command = ["ps", "-o", "pid=,rss=,nlwp=,state=", "--sid", str(server.popen.pid)]
    rows = map(str.split, subprocess.run(command, capture_output=True, text=True).stdout.splitlines())
    return {int(pid): Usage(int(rss), int(threads), state == "T") for pid, rss, threads, state in rows if int(rss)}


def launcher(folder, database_url, **env):
    folder.mkdir(exist_ok=True)
    processes = Processes(folder, database_url)
    processes.env |= {"DJANGO_SETTINGS_MODULE": "tests.chaos.settings", "TEST_DATABASE": "postgres", **env}
    return processes


@contextmanager
def migrated_postgres(folder):
    """A server whose template database has the tables, so that several sites need one migration."""
    with Postgres() as postgres:
        launcher(folder / "migrate", postgres.create_database(TEMPLATE)).manage("migrate").wait()
        yield postgres


class Site(ExitStack):
    def __init__(self, postgres, folder, plant="", workers=WORKERS):
        super().__init__()
        self.postgres, self.folder, self.plant, self.workers = postgres, folder, plant, workers
        self.redis, self.gateways = Redis(), {"keyed": Gateway(), "blind": Gateway(honours_keys=False)}
        self.address = f"{HOST}:{free_port()}"
        self.database = f"site_{free_port()}"
        self.url = postgres.database_url(self.database)
        self.running, self.deaths = {}, []
        self.back_at = {"redis": 0}  # when the last outage of each server ended
        # Held by the fault that has a server down.
        self.locks = {name: Lock() for name in ("postgres", "redis", "web", *WORKERS)}

    def __enter__(self):
        with ExitStack() as stack:
            for server in (self.redis, *self.gateways.values()):
                stack.enter_context(server)
            with psycopg.connect(self.postgres.url, autocommit=True) as db:
                db.execute(f"CREATE DATABASE {self.database} TEMPLATE {TEMPLATE}")
            env = {f"{name.upper()}_GATEWAY": gateway.url for name, gateway in self.gateways.items()}
            env |= {"SITE": f"http://{self.address}", "TEST_REDIS_URL": self.redis.url}
            env |= {"CHAOS_FOLDER": str(self.folder), "CHAOS_PLANT": self.plant}
            self.launchers = {
                name: launcher(self.folder / name, self.url, CHAOS_WORKER=name, **env)
                for name in ("web", "other", *WORKERS)
            }
            for processes in self.launchers.values():
                stack.callback(processes.close)
            self.push(stack.pop_all())
        return self

    def start(self, *names):
        with ThreadPoolExecutor() as pool:
            self.running.update(zip(names, pool.map(self._launch, names), strict=True))

    def supervise(self):
        """Restart what has ended, as a process manager would. Note it unless a fault killed it."""
        for name, process in self.running.items():
            if self.locks[name].acquire(blocking=False):
                try:
                    if process is self.running[name] and (process.popen.poll() is not None or FATAL in process.output):
                        if process.popen.returncode != -signal.SIGKILL:
                            self.deaths.append(process)
                        process.kill()
                        self.start(name)
                finally:
                    self.locks[name].release()

    def _launch(self, name):
        if name == "prefork":
            return self.launchers[name].celery(CHAOS_TRAPS="1", CHAOS_THREADS=str(THREADS // 2))
        if name == "threads":
            return self.launchers[name].celery("--pool=threads", concurrency=THREADS, CHAOS_TRAPS="1")
        if name == "motive_worker":
            return self._launch_motive_worker()
        options = ("--preload", "--workers=4", f"--bind={self.address}", "--no-control-socket")
        web = self.launchers[name].python("-m", "gunicorn", *options, "tests.chaos.wsgi", CHAOS_TRAPS="1")
        return web.wait_for("Booting worker")

    def _launch_motive_worker(self):
        command = "motive_worker", f"--concurrency={THREADS}"
        worker = self.launchers["motive_worker"].manage(*command, CHAOS_TRAPS="1")
        wait_until(lambda: worker.popen.poll() is not None or "is ready" in worker.output, 90)
        # Like any command that checks the migrations, it does not start while the database is down.
        if worker.popen.returncode == 1 and "check_migrations" in worker.output:
            return self._launch_motive_worker()
        return worker

    def working_processes(self, name):
        """The pids of a server's children or, if it is one process, its own."""
        server = self.running[name]
        return sorted(usage(server).keys() - ({server.popen.pid} if name in ("web", "prefork") else set()))

    def able_workers(self):
        """Those that are up, have no suspended process and, if they need Redis, have had time to reach it."""
        has_redis = not self.locks["redis"].locked() and time.monotonic() > self.back_at["redis"] + RECONNECT_SECONDS
        up = (name for name in self.workers if not self.locks[name].locked() and (has_redis or name == "motive_worker"))
        return [name for name in up if {one.is_suspended for one in usage(self.running[name]).values()} == {False}]

    def query(self, sql):
        with psycopg.connect(self.url, autocommit=True) as db:
            return db.execute(sql).fetchall()
