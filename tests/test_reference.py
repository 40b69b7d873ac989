"""The reference lists all that is public, and the README lists every page."""

import re
from importlib import import_module
from pathlib import Path

import pytest
from django.core.management import get_commands
from django.dispatch import Signal

import motive_django as motive
from motive_django import conf, signals
from motive_django.chart.definition.states import Scope
from motive_django.chart.errors import CODES

pytestmark = pytest.mark.once
ROOT = Path(__file__).resolve().parents[1]
LISTED = set(re.findall(r"`([^`\n]+)`", (ROOT / "docs" / "reference.md").read_text()))
MODULES = ["", ".services", ".services.ops", ".api", ".forms", ".mail", ".views", ".stores", ".testing"]
SOURCE = "".join(path.read_text() for path in (ROOT / "motive_django").rglob("*.py"))
PUBLIC = {
    "names": [name for module in MODULES for name in import_module(f"motive_django{module}").__all__],
    "options": [name for kind in (Scope, motive.Chart, motive.History) for name in vars(kind) if name[0] != "_"],
    "signals": [name for name, value in vars(signals).items() if isinstance(value, Signal)],
    "settings": conf.KEYS,
    "commands": [name for name, app in get_commands().items() if app == "motive_django"],
    "checks": re.findall(r"motive\.[EW]\d{3}", SOURCE),
    "codes": CODES,
}


@pytest.mark.parametrize("kind", PUBLIC)
def test_the_reference_is_complete(kind):
    assert PUBLIC[kind]
    assert set(PUBLIC[kind]) - LISTED == set()


def test_every_refusal_in_the_source_has_a_known_code():
    assert set(re.findall(r'Refused\(\s*"([a-z-]+)"', SOURCE)) <= set(CODES)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/**/*.md") if f"({page.relative_to(ROOT)})" not in readme] == []
