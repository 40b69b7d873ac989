"""The three-way merge of autosave, on plain JSON values."""

from typing import Any

from motive_django.chart.codec import Path, for_browser, same

MISSING: Any = object()


def alike(one: Any, other: Any) -> bool:
    """Equal, or equal as a browser sees them."""
    if one is MISSING or other is MISSING:
        return one is other
    return same(one, other) or same(for_browser(one), for_browser(other))


def merge(base: Any, mine: Any, theirs: Any, path: Path, conflicts: list[Path]) -> Any:
    """Apply my changes since `base` to their value. Objects merge key by key; lists are single values."""
    if isinstance(mine, dict) and isinstance(theirs, dict):
        before = base if isinstance(base, dict) else {}
        merged = {}
        for key in {**theirs, **mine}:
            old, new, other = before.get(key, MISSING), mine.get(key, MISSING), theirs.get(key, MISSING)
            untouched = type(new) is str and new == old
            value = other if untouched else merge(old, new, other, (*path, key), conflicts)
            if value is not MISSING:
                merged[key] = value
        return merged
    if alike(mine, base) or alike(mine, theirs):
        return theirs
    if not alike(base, theirs):
        conflicts.append(path)
    return mine
