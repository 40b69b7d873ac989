"""The tests in `tests/catalogue/` need settings of their own, and so a process of their own."""

import os
import subprocess
import sys

import pytest

from tests.support.processes import ROOT


@pytest.mark.timeout(420)
@pytest.mark.parametrize(
    "database", [pytest.param("sqlite", marks=pytest.mark.once), pytest.param("postgres", marks=pytest.mark.heavy)]
)
def test_pages_save_the_rows_of_a_project_with_a_replica_and_other_apps_fields(database):
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--ds=tests.catalogue.settings", "tests/catalogue"]
    if database == "postgres":  # the slowest part, and nothing in it depends on the database
        command.append("--ignore=tests/catalogue/test_like_django.py")
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    result = subprocess.run(command, cwd=ROOT, env=env | {"TEST_DATABASE": database}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
