"""The language and the time zone in which input was typed. Without them, `39,50` and `03/04/2030` are ambiguous."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NamedTuple

from django.utils import timezone, translation

Locale = list[Any] | None  # a language, and the name or the offset of a time zone


class Locales(NamedTuple):
    """The locale of a page's latest edit, and that of each input which was typed in another."""

    latest: Locale = None  # None for input that release 0.1 stored, which is read in the reader's
    others: Mapping[str, Locale] = {}

    def after(self, before: Mapping[str, Any], typed: Mapping[str, Any], locale: Locale) -> "Locales":
        """The locales once the input has changed."""
        unchanged = [name for name, value in typed.items() if name in before and before[name] == value]
        if self.latest is None:
            return Locales(locale if len(unchanged) < len(typed) else None)
        latest = self.latest if len(unchanged) == len(typed) else locale
        kept = {name: self.others.get(name, self.latest) for name in unchanged}
        return Locales(latest, {name: own for name, own in kept.items() if own != latest})

    def of(self, names: Iterable[str]) -> Locale:
        """The locale of the field that has these inputs."""
        found = [self.others.get(name, self.latest) for name in names]
        return found[0] if found and self.latest not in found else self.latest


@contextmanager
def reading_in(locale: Locale) -> Iterator[None]:
    if locale is None:
        yield
        return
    language, zone = locale
    with translation.override(language), timezone.override(_offset(zone) if zone[0] in "+-" else zone):
        yield


def _offset(text: str) -> Any:
    return datetime.strptime(text, "%z").tzinfo


def pin(target: object, methods: Iterable[str], locale: Locale) -> None:
    """Make some methods of one object run in a locale. Each form has its own copies of its fields and widgets."""
    for name in methods:
        if method := getattr(target, name, None):
            setattr(target, name, reading_in(locale)(method))
