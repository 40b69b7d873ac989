"""`Wizard`, a state that writes out a state for each of its pages, and the transitions between them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from motive_django.chart.definition import Command, Step
from motive_django.chart.definition.pages import GoOn, ToSummary
from motive_django.chart.definition.states import State
from motive_django.chart.definition.transitions import Condition, Transition, always, on
from motive_django.chart.errors import ChartError
from motive_django.forms.pages import Page
from motive_django.forms.paging import CheckAll, CheckScreen, Paging, Skip


class Next(Command):
    """Check this page, and go to the next that applies."""


class Back(Command):
    """Go to the last page before this one that applies."""


class Wizard(State):
    """A state for each page, and then one for the summary. A nested state of the same name adds its options to one."""

    pages: ClassVar[Mapping[str, Page | Sequence[Page]]] = {}  # a list of pages is one screen
    summary: ClassVar[str] = "Summary"
    submit: ClassVar[Sequence[Transition[Any]]] = ()
    paging: ClassVar[Paging | None] = None  # for the views
    _written: ClassVar[Mapping[str, Any]] = {}  # the nested states as they were declared, or None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _check(cls)
        screens = _named_screens(cls)
        names = [*cls.pages, cls.summary]
        declared = {name: vars(cls).get(name) or cls._written.get(name) for name in names}
        for name in cls._written:
            setattr(cls, name, None)  # it hides the state of a base class
        cls._written = declared
        paging = cls.paging = Paging(screens, cls.summary)
        for index, name in enumerate(names):
            base = declared[name] or State
            if name in vars(cls):
                delattr(cls, name)  # states are in the order in which they were set
            own = list(_own_transitions(paging, cls.submit, index))
            _require_reachable(f"{cls.__name__}.{name}", base.transitions, own)
            setattr(cls, name, type(name, (base,), {"transitions": [*own, *base.transitions]}))
        inherited = (one for one in cls.transitions if one.trigger not in (ToSummary, GoOn))
        cls.transitions = [*inherited, *_to_summary(paging)]
        cls.editable = list(dict.fromkeys([*cls.editable, *(name for page in paging.pages for name in page.names)]))
        cls.initial = vars(cls).get("initial") or names[0]


def _check(wizard: type[Wizard]) -> None:
    pages, name = wizard.pages, wizard.__name__
    if not (isinstance(pages, Mapping) and pages and all(map(_is_screen, pages.values()))):
        raise ChartError(f'{name}: `pages` must give a Page for the name of each state, as in {{"Trip": trip}}.')
    if not (type(wizard.submit) in (list, tuple) and all(isinstance(one, Transition) for one in wizard.submit)):
        raise ChartError(f"{name}: `submit` must be a list of on(...).")
    if not (type(wizard.transitions) in (list, tuple) and all(isinstance(t, Transition) for t in wizard.transitions)):
        raise ChartError(f"{name}: `transitions` must be a list of on(...), always(...) and the like.")
    states = [*pages, wizard.summary]
    for state in states:
        is_name = isinstance(state, str) and state != ""
        if not is_name or hasattr(Wizard, state) or states.count(state) > 1:
            raise ChartError(f"{name}: {state!r} cannot name one of its states. Choose another name.")


def _is_screen(given: object) -> bool:
    if isinstance(given, list | tuple):
        return bool(given) and all(isinstance(page, Page) for page in given)
    return isinstance(given, Page)


def _named_screens(wizard: type[Wizard]) -> dict[str, list[Page]]:
    screens = {name: [given] if isinstance(given, Page) else list(given) for name, given in wizard.pages.items()}
    pages = [page for screen in screens.values() for page in screen]
    if len(set(pages)) < len(pages):
        raise ChartError(f"{wizard.__name__}: it has the same Page twice. Give each state a Page of its own.")
    for name, (first, *others) in screens.items():
        if any(not page.field for page in others):
            raise ChartError(f"{wizard.__name__}.{name}: give a `field` to each Page in the list but the first.")
        first.name_after(name)
    return screens


def _require_reachable(path: str, added: Sequence[Transition[Any]], own: Sequence[Transition[Any]]) -> None:
    """The wizard's own transitions come first, and one of them is taken whatever the answers are."""
    always_taken = {one.trigger for one in own if all(kind == "validate" for kind, _, _ in one.conditions)}
    for command in {Next, Back} & always_taken & {one.trigger for one in added if isinstance(one, Transition)}:
        advice = "Use the state's `entry` or `exit`, or a page's `when`"
        raise ChartError(f"{path}: its on({command.__name__}) would never run, as the wizard handles that. {advice}.")


def _own_transitions(paging: Paging, submit: Sequence[Transition[Any]], place: int) -> Iterator[Transition[Any]]:
    """Going on is listed first, so that it is the page's main button."""
    later = range(place + 1, len(paging.names))
    if not later:
        check = Condition("validate", CheckAll(paging))
        yield from (replace(one, conditions=(check, *one.conditions)) for one in submit)
    else:
        yield from _forward(paging, on(Next).validate(CheckScreen(paging, place)), later, place + 1)
    if place == 0 and not paging.always_applies(0):
        yield from _forward(paging, always().when(lambda step: not paging.applies(0, step)), later, 0)
    yield from _first_that_applies(paging, on(Back), range(place - 1, -1, -1))


def _forward(paging: Paging, start: Any, places: Sequence[int], first_skipped: int) -> Iterator[Transition[Any]]:
    for place, transition in zip(places, _first_that_applies(paging, start, places), strict=False):
        skipped = range(first_skipped, place)
        yield transition.validate(Skip(paging, skipped)) if skipped else transition


def _first_that_applies(paging: Paging, start: Any, places: Sequence[int]) -> Iterator[Transition[Any]]:
    """A transition for each place up to the first that is always there."""
    for place in places:
        transition = replace(start, targets=(paging.names[place],))
        if paging.always_applies(place):
            yield transition
            return
        applies: Any = partial(paging.applies, place)
        applies.__name__ = f"{paging.names[place]} applies"
        yield transition.when(applies)


def _to_summary(paging: Paging) -> Iterator[Transition[Any]]:
    """`ToSummary` goes back, and then raises `Next` for as long as the pages pass."""

    def look_at_pages(step: Step) -> None:
        paging.restart(step)

    # As a `.validate`, it keeps the list of commands from running any form.
    start = on(ToSummary, internal=True).validate(look_at_pages)
    for place, name in enumerate(paging.names):
        back = replace(start, targets=(name,)).when(partial(_restarts_at, paging, place))
        yield back.validate(Skip(paging, range(place))).raise_event(lambda step: GoOn())
    yield start.raise_event(lambda step: GoOn())
    yield on(GoOn).when(paging.can_go_on).raise_event(lambda step: Next()).raise_event(lambda step: GoOn())


def _restarts_at(paging: Paging, place: int, step: Step) -> bool:
    return paging.restart(step) == place
