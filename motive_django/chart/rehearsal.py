"""Folds that look ahead without all the facts: before an effect has a receipt, or a command its data."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from copy import copy
from dataclasses import dataclass
from typing import Any, NoReturn

from motive_django.chart.errors import WHOLE, Refused
from motive_django.chart.nodes import Node
from motive_django.chart.run import Run
from motive_django.chart.step import Step
from motive_django.chart.values import Command, detach


class _Undecided(BaseException):
    """The answer depends on what is not known yet. No `except Exception` in a chart can swallow it."""


class _Partly:
    """Stands for a value whose `unknown` fields cannot be read, directly or through a method."""

    def __init__(self, value: Any, unknown: frozenset[str]) -> None:
        self.__known = {name: field for name, field in value.__dict__.items() if name not in unknown}

    def __getattr__(self, name: str) -> Any:
        if name not in self.__known:
            raise _Undecided
        return self.__known[name]

    def __iter__(self) -> NoReturn:
        raise _Undecided


class _AnyReceipt(str):
    """Lets `step.receipt["url"]` run, so that an assign shows which fields it sets."""

    def __getitem__(self, key: Any) -> "_AnyReceipt":
        return self

    def get(self, *key: Any) -> "_AnyReceipt":
        return self

    def _undecided(self, *other: Any, **options: Any) -> NoReturn:
        raise _Undecided

    # An assign that branches on the receipt may set other fields with the real one.
    __bool__ = __len__ = __contains__ = __eq__ = __ne__ = __iter__ = startswith = endswith = _undecided
    __hash__ = str.__hash__


class Rehearsal(Run):
    """Finds what would refuse a step whatever its receipt, so that no effect runs for a doomed step."""

    unknown: frozenset[str] = frozenset()  # fields that were computed from the receipt
    tainted = False
    rehearsing = False  # the rules and guards that choose the transition come first, and see no receipt

    def as_far_as_known(self) -> AbstractContextManager[None]:
        """Ends its block quietly at the first thing that turns on the receipt."""
        self.rehearsing = True
        return suppress(_Undecided)

    def read_receipt(self) -> Any:
        if not self.rehearsing:
            return None
        self.tainted = True
        return _AnyReceipt("0")

    def assign(self, fields: Mapping[str, Any] | None) -> None:
        try:
            super().assign(fields)
        except Refused as refusal:
            # The context's own validators see the unknown fields as they were before.
            if self.unknown and not refusal.errors.keys() - {WHOLE} - self.unknown:
                raise _Undecided from None
            raise

    def call(self, fn: Callable[[Any], Any], argument: object) -> Any:
        self.tainted, kind = False, self.machine.kinds.get(id(fn))
        try:
            result = self._on_known_fields(fn, argument) if isinstance(argument, Step) else super().call(fn, argument)
        except (Refused, _Undecided) as error:
            if isinstance(error, Refused) and not self.tainted:
                raise
            if kind == "emit":  # what it would emit changes nothing that follows
                return None
            raise _Undecided from None
        if not self.tainted or kind == "emit":
            return result
        if not isinstance(result, Mapping) or kind != "assign":
            raise _Undecided
        fields = self.machine.context.model_fields
        self.unknown |= result.keys() & fields
        return {name: None for name in result if name not in fields}  # a misspelt field is refused now

    def ask(self, fn: Callable[[Any], Any], argument: object) -> Any:
        try:
            return self._on_known_fields(fn, argument)
        except _Undecided:
            return None

    def _on_known_fields(self, fn: Callable[[Any], Any], argument: object) -> Any:
        """Call a function of a step, or of a context, with the unknown fields out of its reach."""
        if not self.unknown:
            return super().call(fn, argument)
        veiled: Any = _Partly(detach(self.context), self.unknown)
        if isinstance(argument, Step):
            step = copy(argument)
            step._context, veiled = veiled, step
        try:
            return super().call(fn, veiled)
        except Refused:
            # The stand-in itself may be the cause, if the function passes the context on whole.
            super().call(fn, argument)
            raise _Undecided from None


@dataclass(frozen=True)
class Option:
    """A command of the present state, and whether this actor could fire it now."""

    name: str
    enabled: bool
    code: str | None
    reason: str | None
    effect: bool  # fire it with send, not advance


class Inquiry(Run):
    """Asks rules and guards about a command. What depends on its data or on `.validate` counts as met."""

    def options(self) -> list[Option]:
        return [self._option(command) for command in self.config.commands]

    def call(self, fn: Callable[[Any], Any], argument: object) -> Any:
        if isinstance(argument, Step):
            argument._event = _Partly(self.event, frozenset(type(self.event).model_fields))
        try:
            return super().call(fn, argument)
        except _Undecided:
            return True

    def validate(self, fn: Callable[[Step], Any], node: Node) -> Any:
        raise _Undecided

    def _option(self, command: type[Command]) -> Option:
        effect = any(edge.effect for edge in self.config.candidates(command))
        self.refusal = None
        try:
            effect = self.select(command.model_construct()).effect is not None
        except _Undecided:
            pass
        except Refused as refusal:
            return Option(command.stored_name, False, refusal.code, refusal.detail, effect)
        if hold := self.origin.hold:
            return Option(command.stored_name, False, hold, Refused(hold).detail, effect)
        return Option(command.stored_name, True, None, None, effect)
