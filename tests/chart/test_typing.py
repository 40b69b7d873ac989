"""What type checkers say of a project's charts."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import motive_django as motive
from tests.conftest import need

SAMPLE = Path(__file__).with_name("typed_sample.py")
ROOT = SAMPLE.parents[2]
WRONG = {number for number, line in enumerate(SAMPLE.read_text().splitlines(), 1) if line.endswith("# wrong")}


def output_of(checker, *arguments):
    need(find_spec(checker), checker)
    done = subprocess.run([sys.executable, "-m", checker, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 1 and done.stdout, done.stdout + done.stderr
    return done.stdout


def mypy():
    options = ("--strict", "--config-file=", "--follow-imports=silent", "--cache-dir=.mypy_cache/user", "--output=json")
    found = map(json.loads, output_of("mypy", *options, SAMPLE).splitlines())
    return {error["line"]: error["message"] for error in found if error["severity"] == "error"}


def pyright():
    # With --outputjson, it does not look online for a newer release.
    found = json.loads(output_of("pyright", "--outputjson", "--pythonpath", sys.executable, SAMPLE))
    return {error["range"]["start"]["line"] + 1: error["message"] for error in found["generalDiagnostics"]}


@pytest.mark.once
@pytest.mark.timeout(600)
@pytest.mark.parametrize("checker", [mypy, pyright])
def test_a_strict_checker_finds_each_mistake_and_nothing_else(checker):
    errors = checker()
    assert {line: message for line, message in errors.items() if line not in WRONG} == {}
    assert errors.keys() == WRONG


def test_a_misspelt_state_in_a_guard_names_the_likely_one():
    class Go(motive.Command): ...

    class Order(motive.Chart):
        name = "order"

        class Placed(motive.State):
            transitions = [motive.typed(motive.Context).on(Go).when(lambda step: step.is_in("Plcaed"))]

    with pytest.raises(motive.Refused) as caught:
        motive.fold(Order, motive.begin(Order).snapshot, Go())
    assert str(caught.value.__cause__) == 'Order: no state named "Plcaed". Did you mean "Placed"?'
