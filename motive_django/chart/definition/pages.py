"""What the engine knows of pages. `motive_django.forms` implements them, since charts import no Django."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from motive_django.chart.definition.checks import Check
from motive_django.chart.definition.step import Step
from motive_django.chart.definition.values import Command, Event
from motive_django.chart.errors import Refused

T = TypeVar("T")

Note = dict[str, Any]  # JSON that the server keeps for a page, outside the context


class ToSummary(Command):
    """Go through a wizard again, from the first page that has changed since it was checked."""


class GoOn(Event, name="wizard:go-on"):
    """Raised within the step of `ToSummary`, to turn one more page."""


class Checker:
    """A `.validate` function that checks pages."""

    shows_pages = False  # its state has the inputs of these pages
    submits = False  # wherever its transition leads

    @property
    def pages(self) -> Sequence["BasePage"]:
        raise NotImplementedError


class BasePage(Checker, ABC):
    field: str
    into: str | None
    once: Sequence[str]
    renamed: Mapping[str, str]
    shows_pages = True

    @abstractmethod
    def name_after(self, state: str) -> None:
        """Give it a `field`, unless it has one."""

    @property
    @abstractmethod
    def is_formset(self) -> bool:
        """Whether its input is a dict of rows."""

    @property
    @abstractmethod
    def edits_rows(self) -> bool:
        """Whether its input is a change to stored rows of a model."""

    @property
    @abstractmethod
    def file_counts(self) -> Mapping[str, int]:
        """How many files each of its file fields takes, unless the context says."""

    @abstractmethod
    def with_new_names(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        """Fields of the context, with its input as `renamed` says."""

    @property
    @abstractmethod
    def once_names(self) -> Sequence[str]:
        """The inputs of its `once` fields."""

    @abstractmethod
    def unread_inputs(self, step: Step) -> list[str]:
        """The names of the stored inputs that none of its fields reads."""

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The context's fields that hold its input and files."""

    @property
    @abstractmethod
    def identity(self) -> Hashable:
        """Equal for two pages that would always make the same check."""

    @abstractmethod
    def __call__(self, step: Step) -> "Cleaned":
        """Run the form, unless the page is skipped. Raises Invalid."""

    @abstractmethod
    def applies(self, step: Step) -> bool: ...

    @abstractmethod
    def passes(self, step: Step) -> bool:
        """Whether its form finds no error."""

    @abstractmethod
    def input_hash(self, step: Step) -> str: ...

    @abstractmethod
    def used_fields(self, step: Step) -> Collection[str]:
        """Like `names`, with the file fields that its form adds when it is made."""

    @abstractmethod
    def reconstruct(self, step: Step) -> Check:
        """The best check that can be made now of a page that was submitted with none."""

    @abstractmethod
    def note(self, step: Step) -> Note:
        """What to keep for this page once the step's context is stored."""

    @abstractmethod
    def require_no_conflict(self, step: Step) -> None:
        """Refuse if saving the page would overwrite a change to its row."""

    @abstractmethod
    def take_new_values(self, step: Step) -> Mapping[str, Any]:
        """Start again from the row as it is now. Gives the input that stays."""

    @abstractmethod
    def check_file(self, step: Step, field: str, row: str | None, file: Any, name: str) -> None:
        """Raise Invalid if this page would not take the upload."""


class OnceInput:
    """What a request gives for a page's `once` fields. It outlasts the request's retries, so none repeats them."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        self.results: dict[str, Any] = {}  # by the hash of the input with which they were validated

    @property
    def passed(self) -> list[str]:
        return [typed for typed, cleaning in self.results.items() if not cleaning.errors]


class NewCheck(NamedTuple):
    """A check that a step has made, with what is known only then."""

    check: Check
    cleaned: Any = None  # the form's own objects
    typed: Collection[str] = ()  # the paths of the values that the person gives, as against those that are worked out


class Cleaned(dict[str, Any]):
    """The fields that `.validate` gives, and the checks that are stored if its transition is taken."""

    def __init__(self, fields: Mapping[str, Any] | None = None, checks: Mapping[BasePage, NewCheck] | None = None):
        super().__init__(fields or {})
        self.checks = dict(checks or {})
        self.submits = False

    def add(self, other: Mapping[str, Any] | None) -> None:
        self.update(other or {})
        if isinstance(other, Cleaned):
            self.checks |= other.checks
            self.submits |= other.submits


class OutOfDate(Refused):
    """A step would submit something other than what was shown. The services bring the instance up to date first."""

    def __init__(self, token: str, cleaned: Cleaned | None = None) -> None:
        """With `cleaned`, storing that is enough. Without it, the wizard must go through its pages again."""
        advice = "Fire ToSummary, and show its result first." if cleaned is None else "Show the new values first."
        super().__init__("conflict", f"The answers have changed since they were checked. {advice}")
        self.token, self.cleaned = token, cleaned


def checkers_of(edge: Any) -> list[Checker]:
    return [fn for _, fn, _ in edge.conditions if isinstance(fn, Checker)]


def checked_by(edge: Any) -> list[BasePage]:
    """The pages that a transition validates, alone or with `all_of`."""
    return [page for checker in checkers_of(edge) for page in checker.pages]


def run_of(step: Step) -> Any:
    """The fold that made the step, which has the notes and the checks."""
    return step._run


def with_fields(step: Step, change: Callable[[Any], Any]) -> Step:
    """The same step, with the context that `change` makes of its own."""
    changed = Step(step._run, step._active, step._source)
    changed._context, changed._event = change(step._context), step._event
    return changed


def context_of(step: Step) -> Any:
    """The step's context itself, for code that only reads it and need not pay for a copy."""
    return step._context


def once(step: Step, key: Hashable, compute: Callable[[], T], *, for_context: bool = False) -> T:
    """Compute something once for all the transitions that are tried for an event."""
    run, key = run_of(step), (key, id(step._context) if for_context else None)
    if key not in run.memo:
        value = compute()
        run.memo = {**run.memo, key: (value, step)}  # the step keeps the context, and so its id, alive
    return run.memo[key][0]  # type: ignore[no-any-return]
