"""Keeps track of the locale in which each input of a page was typed."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from motive_django.locales import Locale


class Locales(NamedTuple):
    """The locale of a page's latest edit, and that of each input which was typed in another."""

    latest: Locale = None  # None if it was not noted, as in a seeded draft. Such input is read in the reader's.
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
