"""What a wizard's transitions ask of its pages: which apply, which have changed, and where to go through them again."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from motive_django.chart import codec
from motive_django.chart.definition import Step
from motive_django.chart.definition.pages import Checker, Cleaned, OutOfDate, context_of, once, run_of
from motive_django.chart.errors import Invalid, Refused
from motive_django.chart.fold.checks import has_input
from motive_django.forms.pages import Page
from motive_django.forms.sequences import AllOf, walk


class Paging:
    """The pages of one wizard, by their places. The summary has the place after the last."""

    def __init__(self, pages: Mapping[str, Page], summary: str) -> None:
        self.pages, self.names = list(pages.values()), [*pages, summary]

    def seen_by(self, place: int, step: Step) -> Step | None:
        """The step that a page sees, or None if it is skipped."""
        if not self.pages[place].reads_step:
            return step
        # One walk serves all who ask. It goes only as far as they do, since a later `when` may need more answers.
        rest, found = once(step, self, lambda: (walk(self.pages, step), list[Step | None]()))
        while len(found) <= place:
            found.append(next(rest)[1])
        return found[place]

    def applies(self, place: int, step: Step) -> bool:
        return place == len(self.pages) or self.seen_by(place, step) is not None

    def present_place(self, step: Step) -> int | None:
        """None in a state that the project has added beside the pages."""
        return next((place for place, name in enumerate(self.names) if step.is_in(name)), None)

    def out_of_date(self, step: Step) -> Iterator[int]:
        """The places of the pages whose input or cleaned values are no longer those that were checked."""
        return (place for place in range(len(self.pages)) if self._differs(place, step))

    def _differs(self, place: int, step: Step) -> bool:
        page, seen = self.pages[place], self.seen_by(place, step)
        check = run_of(step).checks.of(page)
        if check is None:
            return seen is not None and _has_another_into(page, seen)
        if seen is None or check.is_skipped:
            return bool(check.is_skipped != (seen is None))
        if check.input != page.input_hash(step):
            return True
        cleaning = page.clean(seen)
        return bool(cleaning.errors or check.differences(cleaning.check))

    def restart(self, step: Step) -> int | None:
        """The place that `ToSummary` goes back to. None if it can go on from where it is."""
        return once(step, (self, "restart"), partial(self._restart, step))

    def _restart(self, step: Step) -> int | None:
        present = self.present_place(step) or 0
        for place, page in enumerate(self.pages[:present]):
            is_unchecked = run_of(step).checks.of(page) is None and self.applies(place, step)
            if is_unchecked or self._differs(place, step):
                return next(later for later in range(place, len(self.names)) if self.applies(later, step))
        return None

    def can_go_on(self, step: Step) -> bool:
        """Whether `ToSummary` turns the present page. It turns none twice, whatever the chart's own transitions do."""
        place, checks = self.present_place(step), run_of(step).checks
        if place is None or place == len(self.pages):
            return False
        page, seen = self.pages[place], self.seen_by(place, step)
        check = checks.of(page)
        if seen is None:
            return True
        is_checked = check is not None and not check.is_skipped
        if (is_checked and checks.new_of(page)) or not (is_checked or has_input(page, context_of(step))):
            return False
        try:
            page(seen)
        except (Invalid, Refused):
            return False
        return True


def _has_another_into(page: Page, step: Step) -> bool:
    """With no check, as in a draft of release 0.2, only `into` tells what the page was cleaned to."""
    context = context_of(step)
    if not page.into or page.clean(step).errors:
        return False
    held = getattr(context, page.into)
    if codec.same(held, getattr(codec.defaults(type(context)), page.into)):
        return False
    return not codec.same(held, getattr(codec.replace(context, page.assigned(step)), page.into))


class CheckPage(Checker):
    """`Next` checks a page as the submit will, so that the two agree for as long as nothing changes."""

    shows_pages = True

    def __init__(self, paging: Paging, place: int) -> None:
        self.paging, self.place = paging, place
        self.__name__ = "Page"  # in a drawing

    @property
    def pages(self) -> list[Page]:
        return [self.paging.pages[self.place]]

    def __call__(self, step: Step) -> Cleaned:
        return once(step, self, partial(self._check, step))  # each page that may come next has a transition

    def _check(self, step: Step) -> Cleaned:
        seen = self.paging.seen_by(self.place, step)
        return self.pages[0].skipped(step) if seen is None else self.pages[0](seen)


class Skip:
    """Notes which of these pages are passed over, and empties their `into`."""

    def __init__(self, paging: Paging, places: Sequence[int]) -> None:
        self.paging, self.places = paging, places
        self.__name__ = ""

    def __call__(self, step: Step) -> Cleaned:
        paging, cleaned = self.paging, Cleaned()
        for place in (place for place in self.places if not paging.applies(place, step)):
            cleaned.add(paging.pages[place].skipped(step))
        # Pages that stand in for each other may share an `into`.
        for place, page in enumerate(paging.pages[: max(self.places, default=0)]):
            if page.into and page.into in cleaned and paging.applies(place, step):
                del cleaned[page.into]
        return cleaned


class CheckAll(AllOf):
    """A submit checks every page, and goes on only if they are as the summary showed them."""

    submits = True

    def __init__(self, paging: Paging) -> None:
        super().__init__(paging.pages)
        self.paging = paging
        self.__name__ = "AllOf"

    def steps(self, step: Step) -> dict[Page, Step]:
        seen = ((page, self.paging.seen_by(place, step)) for place, page in enumerate(self.paging.pages))
        return {page: own for page, own in seen if own is not None}

    def __call__(self, step: Step) -> Cleaned:
        cleaned = super().__call__(step)
        if next(self.paging.out_of_date(step), None) is not None:
            raise OutOfDate(run_of(step).origin.token)
        cleaned.submits = True
        return cleaned
