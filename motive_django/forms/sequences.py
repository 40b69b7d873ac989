"""Several pages, one after the other: which of them apply, and `all_of`, which checks them all."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from motive_django.chart import codec
from motive_django.chart.definition import Step
from motive_django.chart.definition.pages import Checker, Cleaned, context_of, with_fields
from motive_django.chart.errors import Invalid, Refused
from motive_django.forms.pages import Page

Validator = Callable[[Step], Mapping[str, Any] | None]


def applying(pages: Sequence[Page], step: Step) -> dict[Page, Step]:
    return {page: seen for page, seen in walk(pages, step) if seen is not None}


def walk(pages: Sequence[Page], step: Step) -> Iterator[tuple[Page, Step | None]]:
    """Each page, with the step that it sees if it applies.

    A page sees the earlier ones as they would be submitted: cleaned anew, or blank if they are skipped.
    """
    in_use: set[str] = set()
    last_use = {name: page for page in pages for name in _names(page)}
    last_reader = max((index for index, page in enumerate(pages) if page.reads_step), default=0)
    for index, page in enumerate(pages):
        applies = page.applies(step)
        yield page, step if applies else None
        if index >= last_reader:
            continue
        if applies:
            in_use.update(_names(page))
            fields = _cleaned_anew(page, step)
        else:
            defaults = codec.defaults(type(context_of(step)))
            names = (name for name in _names(page) if name not in in_use and last_use[name] is page)
            fields = {name: codec.held(defaults, name) for name in names if hasattr(defaults, name)}
        if fields:
            with suppress(Refused):  # assigning them for good reports this
                step = with_fields(step, partial(codec.replace, fields=fields))


def _cleaned_anew(page: Page, step: Step) -> Mapping[str, Any]:
    is_current = not page.into or page.settled_check(step)
    return {} if is_current or page.clean(step).errors else page.assigned(step)


def _names(page: Page) -> list[str]:
    return [*page.names, *([page.into] if page.into else ())]


class AllOf(Checker):
    def __init__(self, validators: Iterable[Validator]) -> None:
        self.validators: list[Validator] = [
            inner for one in validators for inner in (one.validators if isinstance(one, AllOf) else [one])
        ]

    @property
    def pages(self) -> list[Page]:
        return list(dict.fromkeys(one for one in self.validators if isinstance(one, Page)))

    def steps(self, step: Step) -> dict[Page, Step]:
        return applying(self.pages, step)

    def __call__(self, step: Step) -> Cleaned:
        steps, cleaned = self.steps(step), Cleaned()
        skipped = [page for page in self.pages if page not in steps]
        for page in skipped:
            cleaned.add(page.skipped(step))
        others = (one for one in self.validators if one not in skipped)
        cleaned.add(check_each((one, steps[one] if isinstance(one, Page) else step) for one in others))
        return cleaned


def check_each(validators: Iterable[tuple[Validator, Step]]) -> Cleaned:
    """Call each with its step, and raise all their errors at once."""
    cleaned, errors = Cleaned(), dict[str, list[str]]()
    for validator, step in validators:
        try:
            cleaned.add(validator(step))
        except Invalid as invalid:
            for path, texts in invalid.errors.items():
                errors.setdefault(path, []).extend(texts)
    if errors:
        raise Invalid(errors)
    return cleaned


def all_of(*pages: Validator) -> AllOf:
    """Check every page that applies, and report all their errors at once."""
    return AllOf(pages)
