"""No test can hang the suite."""

import pytest

from tests.support.processes import Processes

pytestmark = pytest.mark.once

IN_A_TEARDOWN = """
import threading, pytest

@pytest.fixture
def stuck():
    yield
    threading.Event().wait()

def test_that_fails(stuck):
    assert False
"""
AT_THE_END = """
import threading

def test_that_leaves_a_thread():
    threading.Thread(target=threading.Event().wait).start()
"""


@pytest.mark.parametrize("code", [IN_A_TEARDOWN, AT_THE_END], ids=["in a teardown", "at the end"])
def test_a_run_that_hangs_where_no_timeout_applies_is_ended(tmp_path, code):
    (path := tmp_path / "test_hanging.py").write_text(code)
    plugins = ("-p", "pytest_timeout", "-p", "tests.support.watchdog")
    options = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "TEST_GRACE_SECONDS": "0.3"}
    processes = Processes(tmp_path, "")
    try:
        run = processes.python("-m", "pytest", *plugins, "--timeout=0.5", f"--rootdir={tmp_path}", str(path), **options)
        assert "hangs, so this run ends here" in run.wait(1, timeout=30)
    finally:
        processes.close()
