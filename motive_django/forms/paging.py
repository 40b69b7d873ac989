"""What a wizard's transitions ask of its pages: which apply, which have changed, and where to go through them again."""

from collections.abc import Mapping, Sequence
from functools import partial

from motive_django.chart import codec
from motive_django.chart.definition import Step
from motive_django.chart.definition.pages import Checker, Cleaned, OutOfDate, context_of, once, run_of
from motive_django.chart.errors import Invalid, Refused
from motive_django.chart.fold.checks import has_input
from motive_django.forms.pages import Page
from motive_django.forms.sequences import AllOf, check_each, walk


class Paging:
    """The screens of one wizard, by their places. Each has one or more pages. The summary comes after the last."""

    def __init__(self, screens: Mapping[str, Sequence[Page]], summary: str) -> None:
        self.screens, self.names = list(screens.values()), [*screens, summary]
        self.pages = [page for screen in self.screens for page in screen]

    def seen_by(self, page: Page, step: Step) -> Step | None:
        """The step that a page sees, or None if it is skipped."""
        if not page.reads_step:
            return step
        # One walk serves all who ask. It goes only as far as they do, since a later `when` may need more answers.
        rest, found = once(step, self, lambda: (walk(self.pages, step), dict[Page, Step | None]()))
        while page not in found:
            found.update([next(rest)])
        return found[page]

    def applying(self, pages: Sequence[Page], step: Step) -> dict[Page, Step]:
        seen = {page: self.seen_by(page, step) for page in pages}
        return {page: own for page, own in seen.items() if own is not None}

    def applies(self, place: int, step: Step) -> bool:
        if place == len(self.screens):  # the summary
            return True
        return any(self.seen_by(page, step) is not None for page in self.screens[place])

    def always_applies(self, place: int) -> bool:
        return place == len(self.screens) or any(page.when is None for page in self.screens[place])

    def present_place(self, step: Step) -> int | None:
        """None in a state that the project has added beside the pages."""
        return next((place for place, name in enumerate(self.names) if step.is_in(name)), None)

    def is_out_of_date(self, step: Step) -> bool:
        """Whether the input or the cleaned values of a page are no longer those that were checked."""
        return any(self._differs(page, step) for page in self.pages)

    def _differs(self, page: Page, step: Step) -> bool:
        seen, check = self.seen_by(page, step), run_of(step).checks.of(page)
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
        for place, screen in enumerate(self.screens[: self.present_place(step) or 0]):
            if any(self._is_unchecked(page, step) or self._differs(page, step) for page in screen):
                return next(later for later in range(place, len(self.names)) if self.applies(later, step))
        return None

    def _is_unchecked(self, page: Page, step: Step) -> bool:
        return run_of(step).checks.of(page) is None and self.seen_by(page, step) is not None

    def can_go_on(self, step: Step) -> bool:
        """Whether `ToSummary` turns the present screen. It turns none twice, whatever the chart's transitions do."""
        place = self.present_place(step)
        if place is None or place == len(self.screens):
            return False
        return all(_can_be_turned(page, seen) for page, seen in self.applying(self.screens[place], step).items())


def _can_be_turned(page: Page, step: Step) -> bool:
    checks = run_of(step).checks
    check = checks.of(page)
    is_checked = check is not None and not check.is_skipped
    was_just_turned = is_checked and checks.new_of(page)
    is_unseen = not is_checked and not has_input(page, context_of(step))
    if was_just_turned or is_unseen:
        return False
    try:
        page(step)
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


class CheckScreen(Checker):
    """`Next` checks the pages of a screen as the submit will, so that the two agree for as long as nothing changes."""

    shows_pages = True

    def __init__(self, paging: Paging, place: int) -> None:
        self.paging, self.place = paging, place
        self.__name__ = "Page"  # in a drawing

    @property
    def pages(self) -> Sequence[Page]:
        return self.paging.screens[self.place]

    def __call__(self, step: Step) -> Cleaned:
        return once(step, self, partial(self._check, step))  # each screen that may come next has a transition

    def _check(self, step: Step) -> Cleaned:
        cleaned = Skip(self.paging, [self.place])(step)
        cleaned.add(check_each(self.paging.applying(self.pages, step).items()))
        return cleaned


class Skip:
    """Notes which pages of these screens are passed over, and empties their `into`."""

    def __init__(self, paging: Paging, places: Sequence[int]) -> None:
        self.paging = paging
        self.pages = [page for place in places for page in paging.screens[place]]
        self.so_far = [page for screen in paging.screens[: max(places, default=-1) + 1] for page in screen]
        self.__name__ = ""

    def __call__(self, step: Step) -> Cleaned:
        cleaned = Cleaned()
        for page in self.pages:
            if self.paging.seen_by(page, step) is None:
                cleaned.add(page.skipped(step))
        # Pages that stand in for each other may share an `into`.
        for page in self.so_far if cleaned else ():
            if page.into and page.into in cleaned and self.paging.seen_by(page, step) is not None:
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
        return self.paging.applying(self.paging.pages, step)

    def __call__(self, step: Step) -> Cleaned:
        cleaned = super().__call__(step)
        if self.paging.is_out_of_date(step):
            raise OutOfDate(run_of(step).origin.token)
        cleaned.submits = True
        return cleaned
