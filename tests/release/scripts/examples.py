"""Run the Python examples in the pages that are named, as the test of their release's docs did."""

import os
import re
import shutil
import sys
from contextlib import nullcontext
from multiprocessing import get_context
from pathlib import Path
from textwrap import dedent
from types import ModuleType

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection
from django.test.utils import setup_test_environment
from pytest import MonkeyPatch

EXAMPLE = re.compile(r"^( *)```python\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)


def gateway_for(text):
    """The examples that use Stripe's library can reach only the project's stand-in."""
    if "import stripe" not in text:
        return nullcontext()
    from tests.receivers import stripe_stand_in

    return stripe_stand_in.serving(settings, MonkeyPatch())


def run(page):
    module = sys.modules["example"] = ModuleType("example")
    vars(module).update({name: User.objects.create_user(name) for name in ("alice", "bob")})
    text = page.read_text()
    with gateway_for(text):
        for example in EXAMPLE.finditer(text):
            padding = "\n" * text.count("\n", 0, example.start(2))
            exec(compile(padding + dedent(example[2]), str(page), "exec"), vars(module))
            print("Ran an example.")


setup_test_environment()
call_command("migrate", run_syncdb=True, verbosity=0)
connection.close()
database = os.environ["TEST_DATABASE_URL"]
empty = shutil.copy(database, f"{database}.empty")
broken = []
for page in map(Path, sys.argv[1:]):
    shutil.copy(empty, database)
    # A process for each page, since pages reuse the names of charts.
    process = get_context("fork").Process(target=run, args=[page])
    process.start()
    process.join()
    if process.exitcode != 0:
        broken.append(page.name)
assert broken == [], broken
