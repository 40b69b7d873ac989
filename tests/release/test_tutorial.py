"""The tutorial, followed to the letter in a new project, with the package installed from outside the checkout."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.servers import HOST, wait_until

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^```(python|sh|output)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments)], check=True)


def wheel(folder):
    pip("wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl")).as_uri()


def git(folder):
    return f"git+file://localhost{ROOT}"  # older pips refuse a URL with no host


class Reader:
    def __init__(self, project, env, stack):
        self.project, self.env, self.stack = project, env, stack
        self.log = project.parent / "terminal.log"
        self.terminal = stack.enter_context(self.log.open("ab"))
        self.seen = 0

    def python(self, text):
        path, *append = text.splitlines()[0].removeprefix("# ").split(", ")
        with (self.project / path).open("a" if append else "w") as file:
            file.write(text)

    def sh(self, text):
        self.seen = len(self.log.read_text())
        for line in text.splitlines():
            options = {"cwd": self.project, "env": self.env, "stdout": self.terminal, "stderr": self.terminal}
            process = self.stack.enter_context(subprocess.Popen(shlex.split(line.removesuffix("&")), **options))
            self.stack.callback(process.terminate)
            if not line.endswith("&"):
                assert process.wait() == 0, self.log.read_text()

    def output(self, text):
        wait_until(lambda: text in self.log.read_text()[self.seen :], 30, f"{text!r} in {self.log}")


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", [wheel, git])
def test_the_tutorial_works(source, tmp_path, postgres, redis):
    venv, project = tmp_path / "venv", tmp_path / "project"
    project.mkdir()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip("--python", venv / "bin" / "python", "install", "--quiet", f"motive-django[postgres] @ {source(tmp_path)}")
    (package,) = venv.glob("lib/*/site-packages/motive_django")
    shipped = {path.relative_to(package) for path in package.rglob("*") if path.is_file()}
    tracked = subprocess.check_output(["git", "ls-files"], cwd=ROOT / "motive_django", text=True).split()
    assert set(map(Path, tracked)) <= shipped

    postgres.create_database(source.__name__)
    env = {name: value for name, value in os.environ.items() if name not in ("DJANGO_SETTINGS_MODULE", "PYTHONPATH")}
    env |= {"PATH": f"{venv / 'bin'}{os.pathsep}{env['PATH']}", "PYTHONUNBUFFERED": "1", "REDIS_URL": redis.url}
    env |= {"PGHOST": HOST, "PGPORT": str(postgres.port), "PGUSER": "postgres", "PGDATABASE": source.__name__}
    with ExitStack() as stack:
        reader = Reader(project, env, stack)
        for kind, text in BLOCK.findall((ROOT / "docs" / "tutorial.md").read_text()):
            getattr(reader, kind)(text)
