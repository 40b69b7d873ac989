"""A locale is the language and the time zone in which something is typed. Without it, `39,50` is ambiguous."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from django.utils import timezone, translation

Locale = list[Any] | None  # a language, and the name or the offset of a time zone
HEADER = "Motive-Locale"


def current() -> list[Any]:
    zone = timezone.get_current_timezone()
    return [translation.get_language(), getattr(zone, "key", None) or datetime.now(zone).strftime("%z")]


def as_text() -> str:
    """A page sends this back with its input, which may arrive after the person has switched to another language."""
    return " ".join(map(str, current()))


def from_text(text: str | None) -> Locale:
    """None if the text names no language of this site, or no time zone."""
    language, _, zone = (text or "")[:200].partition(" ")
    try:
        translation.get_supported_language_variant(language)
        _zone(zone)
    except (LookupError, ValueError, OSError):
        return None
    return [language, zone] if translation.check_for_language(language) else None


@contextmanager
def reading_in(locale: Locale) -> Iterator[None]:
    if locale is None:
        yield
        return
    with translation.override(locale[0]), timezone.override(_zone(locale[1])):
        yield


def _zone(name: str) -> tzinfo | None:
    return datetime.strptime(name, "%z").tzinfo if name.startswith(("+", "-")) else ZoneInfo(name)
