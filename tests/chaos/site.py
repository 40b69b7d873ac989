"""The site under test: PostgreSQL, Redis, two gateways, gunicorn and two Celery workers, all on loopback."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Lock

import psycopg

from tests.support.gateway import Gateway
from tests.support.processes import Processes
from tests.support.servers import HOST, Postgres, Redis, free_port

TEMPLATE = "migrated"
WORKERS = ("worker-1", "worker-2")
FATAL = "Unrecoverable error"  # how Celery announces its end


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
    def __init__(self, postgres, folder, plant=""):
        super().__init__()
        self.postgres, self.folder, self.plant = postgres, folder, plant
        self.redis, self.gateways = Redis(), {"keyed": Gateway(), "blind": Gateway(honours_keys=False)}
        self.address = f"{HOST}:{free_port()}"
        self.database = f"site_{free_port()}"
        self.url = postgres.database_url(self.database)
        self.running, self.deaths = {}, []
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
                name: launcher(self.folder / name, self.url, **env) for name in ("web", "other", *WORKERS)
            }
            for processes in self.launchers.values():
                stack.callback(processes.close)
            self.push(stack.pop_all())
        return self

    def start(self, *names):
        with ThreadPoolExecutor() as pool:
            self.running.update(zip(names, pool.map(self._launch, names), strict=True))

    def supervise(self):
        """Restart what ended with no fault aimed at it, as a process manager would, and note it."""
        for name, process in self.running.items():
            if self.locks[name].acquire(blocking=False):
                try:
                    if process is self.running[name] and (process.popen.poll() is not None or FATAL in process.output):
                        process.kill()
                        self.deaths.append(process)
                        self.start(name)
                finally:
                    self.locks[name].release()

    def _launch(self, name):
        if name != "web":
            return self.launchers[name].celery(CHAOS_TRAPS="1")
        options = ("--preload", "--workers=4", f"--bind={self.address}", "--no-control-socket")
        web = self.launchers[name].python("-m", "gunicorn", *options, "tests.chaos.wsgi", CHAOS_TRAPS="1")
        return web.wait_for("Booting worker")

    def memory(self, name):
        """Resident KiB of each living process of the web server or of a worker, by pid."""
        listing = subprocess.run(["ps", "-A", "-o", "pgid=,pid=,rss="], capture_output=True, text=True, check=True)
        rows = [list(map(int, line.split())) for line in listing.stdout.splitlines()]
        return {pid: rss for group, pid, rss in rows if group == self.running[name].popen.pid and rss}

    def children(self, name):
        return sorted(self.memory(name).keys() - {self.running[name].popen.pid})

    def query(self, sql):
        with psycopg.connect(self.url, autocommit=True) as db:
            return db.execute(sql).fetchall()
