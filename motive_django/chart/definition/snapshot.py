"""What an instance holds at one moment."""

from typing import Any, Generic, NamedTuple, TypeVar

from motive_django.chart.definition.actors import SYSTEM, Actor, Ref, Role

C = TypeVar("C")

Memory = tuple[tuple[str, tuple[str, ...]], ...]


class Snapshot(NamedTuple, Generic[C]):
    chart: str
    version: int
    state: tuple[str, ...]
    context: C
    memory: Memory = ()  # what each history state remembers
    done: bool = False
    position: int = 0
    id: str = ""
    ref: Ref = Ref("")
    owner: Actor = SYSTEM
    token: str = ""
    replayed: bool = False
    hold: str | None = None  # the code that a write would be refused with now
    tenant: Role | None = None
    title: str | None = None
    merged: bool = False  # from `autosave`: there have been other writes since the token given as `seen`
    checks: str = ""  # what its pages' forms last made of their input, as JSON
    submissions: tuple[Any, ...] = ()  # from `fold`, which stores nothing: the last two that it has made
