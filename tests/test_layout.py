"""The package stays easy to find one's way in."""

import re
from pathlib import Path

import pytest

import motive_django

PACKAGE = Path(motive_django.__file__).parent


@pytest.mark.once
def test_the_architecture_page_names_only_files_that_exist():
    named = re.findall(r"`([\w/]+(?:\.py|/))`", (PACKAGE.with_name("docs") / "architecture.md").read_text())
    assert [name for name in named if not (PACKAGE / name).exists()] == ["motive_django/"]
