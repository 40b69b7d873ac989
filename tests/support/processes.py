"""Real processes on the test's database: scripts, commands and workers."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

from tests.support.servers import to_close, wait_until

ROOT = Path(__file__).resolve().parents[2]


class Process:
    def __init__(self, arguments, env, log, cwd):
        self.log = log
        with log.open("w") as output:
            # A session of its own, so that a kill also reaches a worker's children.
            self.popen = subprocess.Popen(
                [sys.executable, *arguments],
                env=env,
                cwd=cwd,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def wait(self, code=0, timeout=120):
        """Wait for the exit, check its code, and give the output."""
        assert self.popen.wait(timeout) == code, self.output
        return self.output

    def wait_for(self, text, timeout=90):
        wait_until(lambda: text in self.output or self.popen.poll() is not None, timeout, repr(text))
        assert text in self.output, self.output
        return self

    def usage(self):
        """The seconds of CPU of the process and its children, and the most MiB that one of them has resident."""
        seconds, pages = 0, 0
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):  # it has just ended
                fields = path.read_text().rpartition(") ")[2].split()
                if int(fields[2]) == self.popen.pid:
                    seconds += (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
                    pages = max(pages, int(fields[21]))
        return seconds, pages * os.sysconf("SC_PAGE_SIZE") / 2**20

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.popen.wait()


class Processes:
    """Starts processes, and kills at the end of the test those that are left."""

    cwd = ROOT

    def __init__(self, folder, database_url):
        self.folder = folder
        self.started = []
        to_close.add(self)
        self.env = {
            **os.environ,
            "DJANGO_SETTINGS_MODULE": "tests.settings",
            "TEST_DATABASE_URL": database_url,
            "PYTHONUNBUFFERED": "1",
            "C_FORCE_ROOT": "1",
        }

    def configure(self, *, redis=None, **motive):
        """Settings for the processes that start from now on. Durations are in seconds."""
        self.env["TEST_MOTIVE"] = json.dumps(motive)
        if redis:
            self.env["TEST_REDIS_URL"] = redis.url

    def python(self, *arguments, **env):
        process = Process(arguments, self.env | env, self.folder / f"process-{len(self.started)}.log", self.cwd)
        self.started.append(process)
        return process

    def script(self, code, **env):
        return self.python("-c", "import testproject, django; django.setup()\n" + dedent(code), **env)

    def manage(self, *arguments, **env):
        return self.python("-m", "testproject", *arguments, **env)

    def motive_workers(self, count, *arguments, **env):
        """Start them side by side, and give them once all are ready."""
        workers = [self.manage("motive_worker", *arguments, **env) for _ in range(count)]
        return [worker.wait_for("is ready") for worker in workers]

    def celery(self, *arguments, concurrency=2, **env):
        """A prefork worker, once it is ready."""
        quiet = ("--without-mingle", "--without-gossip", "--without-heartbeat", "-l", "INFO")
        name = f"worker{len(self.started)}@localhost"
        command = ("-m", "celery", "-A", "testproject", "worker", "-n", name, "-c", str(concurrency))
        return self.python(*command, *quiet, *arguments, **env).wait_for(" ready.")

    def close(self):
        for process in self.started:
            if process.popen.returncode is None:
                process.kill()
