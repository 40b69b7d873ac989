"""Every Python example in the docs runs: those of one page in order, with the users `alice` and `bob` at hand."""

import re
import sys
from collections import Counter
from pathlib import Path
from textwrap import dedent
from types import ModuleType

import pytest

ROOT = Path(__file__).resolve().parents[1]
# The tutorial is run in a new project, from a built wheel.
PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/**/*.md")) - {ROOT / "docs" / "tutorial.md"})]
EXAMPLE = re.compile(r"^( *)```python\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
CODE_BLOCK = re.compile(r"```.*?```", re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda p: p.name)
def test_examples_run(page, transactional_db, alice, bob, monkeypatch, settings, tmp_path):
    settings.MEDIA_ROOT, settings.MOTIVE = tmp_path, {}  # whatever an example then sets is undone afterwards
    module = ModuleType("example")
    vars(module).update(alice=alice, bob=bob)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    text = page.read_text()
    examples = list(EXAMPLE.finditer(text))
    assert len(examples) == text.count("```python")
    for example in examples:
        padding = "\n" * text.count("\n", 0, example.start(2))
        exec(compile(padding + dedent(example[2]), str(page), "exec"), vars(module))


def anchors(page):
    """The anchors that GitHub makes of a page's headings. It numbers the repeats of a heading from 1."""
    headings = re.findall(r"^#+ (.+)", CODE_BLOCK.sub("", page.read_text()), flags=re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{name}-{repeat}" if repeat else name for name, count in counts.items() for repeat in range(count)}


@pytest.mark.once
def test_links_lead_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]:
        prose = re.sub(r"`[^`\n]*`", "", CODE_BLOCK.sub("", page.read_text()))
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)} links to {link}")
    assert broken == []


@pytest.mark.once
def test_no_page_holds_the_markers_of_a_merge():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    assert [page.name for page in pages if re.search(r"^(<{7}|>{7}) ", page.read_text(), re.MULTILINE)] == []
