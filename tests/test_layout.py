"""The package stays easy to find one's way in."""

import re
from collections import Counter
from pathlib import Path

import pytest

import motive_django

PACKAGE = Path(motive_django.__file__).parent


@pytest.mark.once
def test_the_architecture_page_maps_the_folders_and_names_only_files_that_exist():
    page = (PACKAGE.with_name("docs") / "architecture.md").read_text()
    rows = [re.findall(r"`(.+?)`", line) for line in page.splitlines() if line.startswith("| `")]
    named = [PACKAGE / folder / name for folder, *names in rows for name in names]
    assert [path for path in named if not path.exists() and not path.with_suffix(".py").exists()] == []
    folders = {file.parent for file in PACKAGE.rglob("__init__.py")}
    unmapped = folders - {path.parent for path in named} - set(named)
    assert {folder.name for folder in unmapped} == {"migrations", "templatetags"}


@pytest.mark.once
def test_a_head_is_written_only_where_the_rules_for_a_change_say():
    writing = re.compile(
        r"instances\.(update|update_all|create_all|change_owner)\(|\b(snapshot_store\(\)|store)\.(create|update)\(|instance\._write\("
    )
    found = {file.name for file in (PACKAGE / "services").rglob("*.py") if writing.search(file.read_text())}
    assert found == {"commit.py", "bookkeeping.py", "imports.py", "seed.py"}


@pytest.mark.once
def test_no_two_public_classes_have_the_same_name():
    source = "".join(file.read_text() for file in PACKAGE.rglob("*.py"))
    names = Counter(re.findall(r"^class ([A-Z]\w*)", source, re.MULTILINE))
    assert {name for name, count in names.items() if count > 1} == {"Command", "Migration"}  # Django requires these
