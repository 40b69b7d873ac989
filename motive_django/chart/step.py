"""What guards and actions are given."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from motive_django.chart.actors import Actor, Ref
from motive_django.chart.values import detach, detach_model

if TYPE_CHECKING:
    from motive_django.chart.nodes import Node
    from motive_django.chart.run import Run

C = TypeVar("C", default=Any)
E = TypeVar("E", default=Any)


class Host:
    """The world around a fold. This one has no database; the services give one that has."""

    outages: tuple[type[Exception], ...] = ()  # errors of the infrastructure, which are no chart's fault

    def now(self) -> datetime:
        return datetime.now(UTC)

    def subject(self) -> Any:
        return None

    def is_assignee(self, actor: Actor, states: tuple[str, ...]) -> bool:
        return False


class Step(Generic[C, E]):
    """One function's view of a step. The context and the event are its own copies, made on first use."""

    __slots__ = ("_active", "_context", "_event", "_run", "_source")

    def __init__(self, run: "Run", active: int, source: "Node") -> None:
        self._run = run
        self._active = active
        self._source = source
        self._context: Any = (run.context,)  # wrapped while it is still the original
        self._event: Any = (run.event,)

    @property
    def context(self) -> C:
        if type(self._context) is tuple:
            self._context = detach_model(self._context[0])
        return self._context  # type: ignore[no-any-return]

    @property
    def event(self) -> E:
        if type(self._event) is tuple:
            self._event = detach(self._event[0])
        return self._event  # type: ignore[no-any-return]

    @property
    def ref(self) -> Ref:
        return self._run.origin.ref

    @property
    def id(self) -> str:
        return self._run.origin.id

    @property
    def owner(self) -> Actor:
        return self._run.origin.owner

    @property
    def actor(self) -> Actor:
        return self._run.actor

    @property
    def now(self) -> datetime:
        if self._run.now is None:
            self._run.now = self._run.host.now()
        return self._run.now

    @property
    def receipt(self) -> Any:
        return self._run.read_receipt()

    @property
    def subject(self) -> Any:
        return self._run.host.subject()

    def is_in(self, state: str) -> bool:
        return bool(self._active & self._run.machine.node(state).bit)


def assigned(step: Step) -> bool:
    """An `allow` rule: admit the assignees of the transition's state, or else of those around or in it."""
    source = step._source
    nearest = next((node for node in (source, *source.ancestors) if node.assignees), None)
    inner = (node for node in step._run.machine.among(source.inside & step._active) if node.assignees)
    states = (nearest.name,) if nearest else tuple(node.name for node in inner)
    return step._run.host.is_assignee(step.actor, states)
