"""Every Python example in the docs runs: those of one page in order, with the users `alice` and `bob` at hand."""

import re
import sys
from pathlib import Path
from textwrap import dedent
from types import ModuleType

import pytest

ROOT = Path(__file__).resolve().parents[1]
# The tutorial is run in a new project, from a built wheel.
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/**/*.md")) - {ROOT / "docs" / "tutorial.md"})]
EXAMPLE = re.compile(r"^( *)```python\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda p: p.name)
def test_examples_run(page, transactional_db, alice, bob, monkeypatch, settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path
    module = ModuleType("example")
    vars(module).update(alice=alice, bob=bob)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    text = page.read_text()
    examples = list(EXAMPLE.finditer(text))
    assert len(examples) == text.count("```python")
    for example in examples:
        padding = "\n" * text.count("\n", 0, example.start(2))
        exec(compile(padding + dedent(example[2]), str(page), "exec"), vars(module))


@pytest.mark.once
def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
