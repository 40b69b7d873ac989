"""What the engine knows of pages. `motive_django.forms` implements them, since charts import no Django."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from motive_django.chart.definition.step import Step

T = TypeVar("T")

Note = dict[str, Any]  # JSON that the server keeps for a page, outside the context


class Checker:
    """A `.validate` function that checks pages."""

    @property
    def pages(self) -> Sequence["BasePage"]:
        raise NotImplementedError


class BasePage(Checker, ABC):
    field: str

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


class Cleaned(dict[str, Any]):
    """The fields that `.validate` gives. `left_out` is assigned too, but only in a step that submits."""

    left_out: Mapping[str, Any] = {}


def checked_by(edge: Any) -> list[BasePage]:
    """The pages that a transition validates, alone or with `all_of`."""
    return [page for _, fn, _ in edge.conditions if isinstance(fn, Checker) for page in fn.pages]


def run_of(step: Step) -> Any:
    """The fold that made the step, which has the notes."""
    return step._run


def with_fields(step: Step, change: Callable[[Any], Any]) -> Step:
    """The same step, with the context that `change` makes of its own."""
    changed = Step(step._run, step._active, step._source)
    changed._context, changed._event = change(step._context), step._event
    return changed


def once(step: Step, key: Hashable, compute: Callable[[], T], *, for_context: bool = False) -> T:
    """Compute something once for all the transitions that are tried for an event."""
    run, key = run_of(step), (key, id(step._context) if for_context else None)
    if key not in run.memo:
        value = compute()
        run.memo = {**run.memo, key: (value, step)}  # the step keeps the context, and so its id, alive
    return run.memo[key][0]  # type: ignore[no-any-return]
