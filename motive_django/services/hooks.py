"""Hooks into the host's models, for what Django's signals cannot do."""

from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any

from django.apps import apps
from django.db.models import Model
from django.db.models.deletion import Collector
from django.db.models.signals import pre_delete

Check = Callable[[Sequence[Model], str], None]  # given rows and their alias, it may raise ProtectedError

ROWS = 500  # in one check, when many are deleted at once

_checks: dict[Any, set[Check]] = {}  # by concrete model


def on_delete(model: Any, receiver: Callable[..., None]) -> None:
    """Connect to `pre_delete` of a model and of its proxies."""
    for sender in apps.get_models():
        if sender._meta.concrete_model is model._meta.concrete_model:
            pre_delete.connect(receiver, sender)


def protect(model: Any, check: Check) -> None:
    """Refuse deletes as on_delete=PROTECT does, which needs a foreign key.

    `pre_delete` alone comes too late: the admin would answer 500, and the caller's transaction would be spoilt.
    """
    _checks.setdefault(model._meta.concrete_model, set()).add(check)
    _watch_collector()
    on_delete(model, _check_again)


@cache
def _watch_collector() -> None:
    @around(Collector, "add")
    def add(collector: Collector, proceed: Any, /, *args: Any, **kwargs: Any) -> Any:
        rows = proceed(*args, **kwargs)
        for start in range(0, len(rows), ROWS):
            _check(rows[start : start + ROWS], collector.using)
        return rows


def _check_again(instance: Model, using: str, **kwargs: Any) -> None:
    """In the transaction of the delete, so that a check's lock lasts until the row is gone."""
    _check([instance], using)


def _check(rows: Sequence[Model], using: str) -> None:
    for check in _checks.get(rows[0]._meta.concrete_model, ()):
        check(rows, using)


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Put a function in place of a method. Its second argument is the method that it stands in front of."""
    own = vars(owner).get(name)

    def install(wrapper: Callable[..., Any]) -> None:
        @wraps(getattr(owner, name))
        def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            return wrapper(self, own.__get__(self) if own else getattr(super(owner, self), name), *args, **kwargs)

        setattr(owner, name, method)

    return install
