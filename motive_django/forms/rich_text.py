"""The text of what a rich-text editor has posted. Anyone can post any HTML, so its markup is never shown."""

from html.parser import HTMLParser
from typing import Any

EDITORS = ("tinymce.", "ckeditor.", "ckeditor_uploader.", "django_ckeditor_5.")  # the packages of their widgets
BLOCKS = ("p", "br", "div", "blockquote", "pre", "tr", "h1", "h2", "h3", "h4", "h5", "h6")
BEFORE_TAG = dict.fromkeys(BLOCKS, "\n") | {"li": "\n• ", "td": " ", "th": " "}


def is_rich_text(field: Any) -> bool:
    return any(kind.__module__.startswith(EDITORS) for kind in type(getattr(field, "widget", None)).__mro__)


def without_markup(html: str) -> str:
    """It keeps the lines, and the addresses of links and pictures."""
    reader = _TextOfHtml()
    reader.feed(html)
    reader.close()
    lines = (" ".join(line.split()) for line in "".join(reader.pieces).split("\n"))
    return "\n".join(filter(None, lines))


class _TextOfHtml(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self.link: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        found = dict(attrs)
        if tag == "a":
            self.link = found.get("href")
        elif tag == "img":
            self.pieces.append(f" [{found.get('alt') or (found.get('src') or '').partition(',')[0]}] ")
        else:
            self.pieces.append(BEFORE_TAG.get(tag, ""))

    def handle_endtag(self, tag: str) -> None:
        if tag == "a" and self.link:
            self.pieces.append(f" ({self.link})")
        elif BEFORE_TAG.get(tag, "").startswith("\n"):
            self.pieces.append("\n")

    def handle_data(self, data: str) -> None:
        self.pieces.append(data.replace("\n", " "))
