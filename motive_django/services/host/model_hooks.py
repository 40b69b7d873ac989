"""Hooks on the project's own models, for what Django's signals cannot do: refusing a delete, wrapping a method."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

from django.apps import apps
from django.db.models import Field, Model
from django.db.models.signals import pre_delete

Check = Callable[[Sequence[Model], str], None]  # takes rows and a database alias; may raise ProtectedError

ROWS = 500  # the most rows in one check, when many are deleted at once
KEEPS_PARENTS = "motive:keeps_parents"

_checks: dict[Any, set[Check]] = {}  # by concrete model


def on_delete(model: Any, receiver: Callable[..., None]) -> None:
    """Connect to `pre_delete` of a model and of its proxies."""
    for sender in apps.get_models():
        if sender._meta.concrete_model is model._meta.concrete_model:
            pre_delete.connect(receiver, sender)


def protect(model: Any, check: Check) -> None:
    """Refuse deletes as on_delete=PROTECT does, but without a foreign key.

    `pre_delete` alone comes too late: the admin would answer 500, and the caller's transaction would be broken.
    """
    _checks.setdefault(model._meta.concrete_model, set()).add(check)
    for candidate in apps.get_models():
        if issubclass(candidate, model._meta.concrete_model):
            _add_guard(candidate)
    on_delete(model, _check_again)


class DeleteGuard(Field):
    """A field with no column. Django asks it what else to delete with its model's rows, as it asks a GenericRelation.

    Its flags are those of a GenericForeignKey, which code that walks over a model's fields knows to skip.
    """

    many_to_one = True
    many_to_many = one_to_many = one_to_one = False

    def __init__(self) -> None:
        super().__init__(editable=False, serialize=False)
        self.is_relation = True

    def contribute_to_class(self, cls: type[Model], name: str, private_only: bool = True) -> None:
        super().contribute_to_class(cls, name, private_only=True)
        setattr(cls, name, None)

    def get_attname_column(self) -> tuple[str, Any]:
        return self.name, None

    def is_cached(self, instance: Model) -> bool:
        return False

    def bulk_related_objects(self, rows: Sequence[Model], using: str) -> list[Model]:
        for start in range(0, len(rows), ROWS):
            _check_with_parents(rows[start : start + ROWS], using)
        return []


def _add_guard(model: type[Model]) -> None:
    if any(isinstance(field, DeleteGuard) for field in model._meta.private_fields):
        return
    DeleteGuard().contribute_to_class(model, "motive_delete_guard")
    if model._meta.parents and not model._meta.proxy:
        # Django does not tell the field whether the parent's row is to be deleted too.
        @wrap_method(model, "delete")
        def delete(row: Model, original: Any, /, *args: Any, **kwargs: Any) -> Any:
            with temporary_state(row, KEEPS_PARENTS, args[1] if len(args) > 1 else kwargs.get("keep_parents")):
                return original(*args, **kwargs)


def _check_with_parents(rows: Sequence[Model], using: str) -> None:
    """Django deletes the parent rows of an inheriting model without asking the parent's fields."""
    _check(rows, using)
    if not getattr(rows[0]._state, KEEPS_PARENTS, False):
        model: Any = rows[0]._meta.concrete_model
        for link in filter(None, model._meta.parents.values()):
            _check_with_parents([getattr(row, link.name) for row in rows], using)


def _check_again(instance: Model, using: str, **kwargs: Any) -> None:
    """Check again inside the delete's transaction, so that a check's lock lasts until the row is gone."""
    _check([instance], using)


def _check(rows: Sequence[Model], using: str) -> None:
    for check in _checks.get(rows[0]._meta.concrete_model, ()):
        check(rows, using)


@contextmanager
def temporary_state(row: Model, name: str, value: object) -> Iterator[None]:
    """Set an attribute of `row._state` for the length of the block."""
    outer = getattr(row._state, name, None)  # a signal's receiver may call the method again
    setattr(row._state, name, value)
    try:
        yield
    finally:
        setattr(row._state, name, outer)


def wrap_method(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a method with the decorated function, which gets the original method as its second argument."""
    own = vars(owner).get(name)

    def install(wrapper: Callable[..., Any]) -> None:
        @wraps(getattr(owner, name))
        def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            return wrapper(self, own.__get__(self) if own else getattr(super(owner, self), name), *args, **kwargs)

        setattr(owner, name, method)

    return install
