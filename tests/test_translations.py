"""People's pages in German, French and Spanish."""

import ast
import gettext
import re
from pathlib import Path

import django
import pytest
from django import forms
from django.template.base import Lexer, TokenType

from motive_django import services
from motive_django.forms import Page
from motive_django.testing import PageClient
from tests.forms.conftest import chart_of
from tests.support import catalogues
from tests.support.pages import serve, speaking

pytestmark = pytest.mark.once
PLACEHOLDER = re.compile(r"%(?:\(\w+\))?[sd]")
# Only a programmer can cause these refusals, or they are said of a call that no page makes.
FOR_PROGRAMMERS = {"malformed", "unknown-event", "unknown-state", "request-id-reused", "version-mismatch"}
NO_PAGE_CALLS = {"adoption.py", "applying.py", "columns.py"}


@pytest.mark.parametrize("language", catalogues.LANGUAGES)
def test_every_marked_string_is_translated_and_compiled(language):
    catalogue = catalogues.read(language)
    assert "Model-translated" in catalogue.header_comment
    translated = {
        (message.id, message.context): message.string for message in catalogue if message.id and message.string
    }
    assert set(catalogues.marked_strings()) ^ translated.keys() == set(), "Run `make translations`."
    compiled = gettext.translation("django", catalogues.PACKAGE / "locale", [language])
    root = Path(django.__file__).parent
    folders = [root / "conf" / "locale", *root.glob("contrib/*/locale")]
    djangos = [gettext.translation("django", folder, [language], fallback=True) for folder in folders]
    for (english, context), text in translated.items():
        assert (compiled.pgettext(context, english) if context else compiled.gettext(english)) == text
        # Whichever app is listed first would change the other's word.
        assert context or {one.gettext(english) for one in djangos} <= {english, text}, "Give it a context."
        assert sorted(PLACEHOLDER.findall(text)) == sorted(PLACEHOLDER.findall(english))


def unmarked_words(template):
    source = re.sub(r"{% blocktranslate.*?{% endblocktranslate %}", "", template, flags=re.DOTALL)
    html = "".join(token.contents for token in Lexer(source).tokenize() if token.token_type == TokenType.TEXT)
    spoken = re.findall(r'(?:aria-label|title|placeholder|alt)="([^"]*)"', html)
    return re.findall(r"[A-Za-z]{2,}", " ".join([re.sub(r"<[^>]*>|&\w+;", " ", html), *spoken]))


def test_no_template_has_unmarked_words():
    assert unmarked_words('<p title="Two">{% translate "One" %} Three</p>') == ["Three", "Two"]
    found = {path.name: unmarked_words(path.read_text()) for path in catalogues.peoples_files(".html")}
    assert {name: words for name, words in found.items() if words} == {}


def unmarked_refusals(source):
    for call in ast.walk(ast.parse(source)):
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "Refused" and len(call.args) > 1:
            code, detail = call.args[:2]
            if isinstance(detail, ast.Constant | ast.JoinedStr) and getattr(code, "value", "") not in FOR_PROGRAMMERS:
                yield ast.unparse(detail)


def test_no_refusal_that_people_see_is_unmarked():
    assert list(unmarked_refusals('Refused("conflict", "No."), Refused("conflict", _("Yes."))')) == ["'No.'"]
    paths = [path for path in catalogues.peoples_files(".py") if path.name not in NO_PAGE_CALLS]
    assert [text for path in paths for text in unmarked_refusals(path.read_text())] == []


def test_a_wizard_is_in_the_readers_language(settings, client, alice):
    serve(settings, chart := chart_of({"Who": Page(type("Form", (forms.Form,), {"name": forms.CharField()}))}))
    services.start(chart, 1, actor=alice)
    client.force_login(alice)
    with speaking("de"):
        page = PageClient(client, "/1/").press("Weiter")
        assert "Einige Angaben sind ungültig." in page.text
        assert "Zusammenfassung Who Ändern" in page.fill(name="A").press("Weiter").text
