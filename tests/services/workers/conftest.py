import pytest

from tests.support.depot import Journal


@pytest.fixture
def journal(processes, tmp_path, monkeypatch):
    """Of the depot's calls, in this process and in those that the test starts."""
    monkeypatch.setenv("DEPOT", str(tmp_path))
    processes.env["DEPOT"] = str(tmp_path)
    journal = Journal(tmp_path)
    yield journal
    journal.open()
