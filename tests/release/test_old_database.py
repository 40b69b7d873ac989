"""A database that release 0.1 filled is migrated, and all its work is finished."""

import io
import os
import subprocess
import sys
import tarfile

import pytest

from tests.support.processes import ROOT

RELEASE = "b6056d3"
SET_UP = """
import django, sys
django.setup()
from django.core.management import call_command
from tests.support import sample
import motive_django
assert motive_django.__file__.startswith(sys.argv[1]), motive_django.__file__
call_command("migrate", "auth")
call_command("migrate", "motive_django")
"""


@pytest.fixture(scope="module")
def old_checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, check=True, capture_output=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_every_status_and_kind_of_pending_work_is_finished_after_migrating(request, old_checkout, tmp_path, database):
    url, export = str(tmp_path / "old.sqlite3"), tmp_path / "old.jsonl"
    if database == "postgres":
        server = request.getfixturevalue("postgres")
        server.create_database("old")
        url = server.database_url("old")

    def run(checkout, code):
        env = {"DJANGO_SETTINGS_MODULE": "tests.settings", "TEST_DATABASE": database, "TEST_DATABASE_URL": url}
        command = [sys.executable, "-c", SET_UP + code, str(checkout), str(export)]
        subprocess.run(command, cwd=checkout, env=os.environ | env | {"PYTHONPATH": str(checkout)}, check=True)

    # The export only tells the checks what the database holds.
    run(old_checkout, "sample.build(); call_command('motive_export', output=sys.argv[2])")
    run(ROOT, "sample.run_to_the_end(open(sys.argv[2], encoding='utf-8').read())")
