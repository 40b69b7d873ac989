"""The strings that people see, and their catalogues. Run it to add new strings to those, and to compile them."""

import re
from io import BytesIO
from pathlib import Path

from babel.messages import Catalog, extract, mofile, pofile
from django.utils.translation.template import templatize

PACKAGE = Path(__file__).resolve().parents[2] / "motive_django"
LANGUAGES = ("de", "es", "fr")
FOR_OPERATORS = ("admin/", "templates/admin/", "templatetags/motive_admin", "services/ops/", "models.py", "apps.py")
FOR_DEVELOPERS = ("api/", "management/", "migrations/", "testing/")
KEYWORDS = {"_": None, "gettext": None, "gettext_lazy": None, "gettext_noop": None, "ngettext": (1, 2)}
KEYWORDS |= dict.fromkeys(("pgettext", "pgettext_lazy"), ((1, "c"), 2))
HEADER = "# People's pages of motive_django. Model-translated: no native speaker has checked these."
UNKNOWN_HEADERS = re.compile(rb'^"(Project-Id|Report-Msgid|Last-Translator|Language-Team|Generated-By).*\n', re.M)


def peoples_files(ending):
    paths = sorted(PACKAGE.rglob(f"*{ending}"))
    return [path for path in paths if not str(path.relative_to(PACKAGE)).startswith(FOR_OPERATORS + FOR_DEVELOPERS)]


def marked_strings():
    """Each with its context, or None."""
    sources = [path.read_text() for path in peoples_files(".py")]
    # It gives something like Python, in which only the calls count, each on the line where it stood.
    templates = (templatize(path.read_text()) for path in peoples_files(".html") + peoples_files(".txt"))
    sources += ["\n".join(line.strip() for line in template.splitlines()) for template in templates]
    found = (extract.extract("python", BytesIO(source.encode()), KEYWORDS) for source in sources)
    return list(dict.fromkeys((text, context) for messages in found for _, text, _, context in messages))


def path_of(language):
    return PACKAGE / "locale" / language / "LC_MESSAGES" / "django.po"


def read(language):
    with path_of(language).open("rb") as file:
        return pofile.read_po(file, language)


def update(language):
    old = read(language)
    new = Catalog(
        language, header_comment=HEADER, project="motive_django", fuzzy=False, creation_date=old.creation_date
    )
    new.revision_date = old.creation_date
    for text, context in marked_strings():
        known = old.get(text, context) or old.get(text)
        new.add(text, known and known.string, context=context)
    with path_of(language).open("wb") as file:
        text = BytesIO()
        pofile.write_po(text, new, width=None, no_location=True)
        file.write(UNKNOWN_HEADERS.sub(b"", text.getvalue()))
    with path_of(language).with_suffix(".mo").open("wb") as file:
        mofile.write_mo(file, new)


if __name__ == "__main__":
    for language in LANGUAGES:
        update(language)
