"""The site under test: PostgreSQL, perhaps PgBouncer, Redis, two gateways, gunicorn and three kinds of worker."""

import os
import shutil
import signal
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Event, Lock
from typing import NamedTuple

import psycopg

from tests.chaos.disk import SmallDiskPostgres, children
from tests.chaos.rules.versions import NEW, OLD
from tests.support.gateway import Gateway
from tests.support.processes import Processes
from tests.support.servers import HOST, PgBouncer, Redis, free_port

TEMPLATE = "migrated"
WORKERS = ("prefork", "threads", "motive_worker")  # the first two are pools of Celery
THREADS = 4  # of each worker
RECONNECT_SECONDS = 4  # that Celery may take to find Redis again
FATAL = b"Unrecoverable error"  # how Celery announces its end
# Stalled clients keep their server connections. By default PgBouncer would also shun a restarted server for 15 s.
POOL = {"default_pool_size": 40, "max_client_conn": 200, "server_login_retry": 0.1}
MIGRATE = """
    from django.core.management import call_command
    call_command("migrate")
    call_command("migrate", run_syncdb=True)
"""


class Usage(NamedTuple):
    kibibytes: int
    threads: int
    is_suspended: bool


def usage(server):
    """What each living process of a server uses, by pid."""
    found = {}
    for pid in (server.popen.pid, *children(server.popen.pid)):
        with suppress(OSError):  # it has just ended
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
            if pages := int(fields[21]):
                found[pid] = Usage(pages * os.sysconf("SC_PAGE_SIZE") // 1024, int(fields[17]), fields[0] == "T")
    return found


def has_given_up(process):
    with process.log.open("rb") as log:
        log.seek(max(process.log.stat().st_size - 2**16, 0))
        return FATAL in log.read()


def launcher(folder, database_url, **env):
    folder.mkdir(exist_ok=True)
    processes = Processes(folder, database_url)
    processes.env |= {"DJANGO_SETTINGS_MODULE": "tests.chaos.project.settings", "TEST_DATABASE": "postgres", **env}
    return processes


@contextmanager
def migrated_postgres(folder, **options):
    """A server whose template database has the tables, so that several sites need one migration."""
    with SmallDiskPostgres(**options) as postgres:
        launcher(folder / "migrate", postgres.create_database(TEMPLATE), CHAOS_FOLDER=str(folder)).script(
            MIGRATE
        ).wait()
        yield postgres


class Site(ExitStack):
    def __init__(self, postgres, folder, plant="", workers=WORKERS, *, pgbouncer=False, ignoring=""):
        """`plant` names faults in the engine, and `ignoring` options that the handlers are to lose."""
        super().__init__()
        self.postgres, self.folder, self.workers = postgres, folder, workers
        self.new_worker = workers[-1]  # the other workers, and the web processes, have an older version of one chart
        self.pgbouncer = PgBouncer(postgres, POOL) if pgbouncer else None
        self.redis, self.gateways = Redis(), {"keyed": Gateway(), "blind": Gateway(honours_keys=False)}
        self.address = f"{HOST}:{free_port()}"
        self.database = f"site_{free_port()}"
        self.url = postgres.database_url(self.database)  # the checker's, which is always direct
        self.env = {f"{name.upper()}_GATEWAY": gateway.url for name, gateway in self.gateways.items()}
        self.env |= {"SITE": f"http://{self.address}", "TEST_REDIS_URL": self.redis.url}
        self.env |= {"CHAOS_FOLDER": str(folder), "CHAOS_PLANT": plant, "CHAOS_IGNORING": ignoring}
        self.env |= {"TEST_DATABASE": "pgbouncer"} if pgbouncer else {}
        self.running, self.deaths = {}, []
        self.back_at = defaultdict(float)  # when the last outage of each server ended
        self.locks = defaultdict(Lock)  # held by the fault that has a server down, or a trap set
        self.calming = Event()  # the run has met its targets, so a fault that is waiting for something gives up

    def __enter__(self):
        with ExitStack() as stack:
            for server in filter(None, (self.redis, self.pgbouncer, *self.gateways.values())):
                stack.enter_context(server)
            with psycopg.connect(self.postgres.url, autocommit=True) as db:
                db.execute(f"CREATE DATABASE {self.database} TEMPLATE {TEMPLATE}")
            url = (self.pgbouncer or self.postgres).database_url(self.database)
            self.launchers = {
                name: launcher(self.folder / name, url, CHAOS_WORKER=name, **self._version_of(name), **self.env)
                for name in ("web", "other", *WORKERS)
            }
            for processes in self.launchers.values():
                stack.callback(processes.close)
            self.push(stack.pop_all())
        return self

    def _version_of(self, name):
        return {"CHAOS_VERSION": str(NEW if name in ("other", self.new_worker) else OLD)}

    def start(self, *names):
        with ThreadPoolExecutor() as pool:
            self.running.update(zip(names, pool.map(self._launch, names), strict=True))

    def supervise(self):
        """Restart what has ended, as a process manager would. Note it unless a fault killed it."""
        for name, process in self.running.items():
            if self.locks[name].acquire(blocking=False):
                try:
                    if process is self.running[name] and (process.popen.poll() is not None or has_given_up(process)):
                        if process.popen.returncode != -signal.SIGKILL:
                            self.deaths.append(process)
                        process.kill()
                        self.start(name)
                finally:
                    self.locks[name].release()

    def _launch(self, name):
        processes, traps = self.launchers[name], {"CHAOS_TRAPS": "1"}
        if name == "prefork":
            return processes.celery(CHAOS_THREADS=str(THREADS // 2), **traps)
        if name == "web":
            options = ("--preload", "--workers=4", f"--bind={self.address}", "--no-control-socket")
            return processes.python("-m", "gunicorn", *options, "tests.chaos.project.wsgi", **traps).wait_for(
                "Booting worker"
            )
        if name == "threads":
            quiet = ("--without-mingle", "--without-gossip", "--without-heartbeat", "-l", "INFO")
            command, ready = ("celery", "-A", "testproject", "worker", "--pool=threads", *quiet), " ready."
        else:
            command, ready = ("testproject", "motive_worker"), "is ready"
        return processes.python(
            "-m", "tests.chaos.project.respawn", *command, f"--concurrency={THREADS}", **traps
        ).wait_for(ready)

    def working_processes(self, name):
        """The pids of a server's children."""
        server = self.running[name]
        return sorted(usage(server).keys() - {server.popen.pid})

    def able_workers(self):
        """Those that have started, have no suspended process, and can reach the servers that they need."""

        def is_up(server, seconds=0):
            return not self.locks[server].locked() and time.monotonic() > self.back_at[server] + seconds

        def is_able(name):
            processes = usage(self.running[name]).values()
            has_dispatcher = name == "prefork" or any(one.threads > 1 for one in processes)
            return has_dispatcher and not any(one.is_suspended for one in processes)

        if not (is_up("postgres") and is_up("pgbouncer")):
            return []
        up = (name for name in self.workers if name == "motive_worker" or is_up("redis", RECONNECT_SECONDS))
        return [name for name in up if is_up(name) and is_able(name)]

    def query(self, sql):
        with psycopg.connect(self.url, autocommit=True) as db:
            return db.execute(sql).fetchall()

    def keep_evidence(self):
        """Copy into the folder what would go with the servers."""
        servers = {"postgres": self.postgres, "pgbouncer": self.pgbouncer, "redis": self.redis}
        for name, server in servers.items():
            if server:
                shutil.copy(server.log, self.folder / f"{name}.log")
        for name, gateway in self.gateways.items():
            shutil.copytree(gateway.directory, self.folder / f"{name}-gateway", dirs_exist_ok=True)
        (self.folder / "database.sql").write_text(self.postgres.dump(self.database))
