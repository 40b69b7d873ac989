"""Keeping the text of an exception out of tracebacks. On a chart with hidden fields, it can quote one of them."""

from collections.abc import Iterator
from traceback import format_exception, format_tb


class HiddenError(Exception):
    """Stands in for an exception. Its text has the class and the frames of the `original`, and of its causes."""

    def __init__(self, original: BaseException) -> None:
        self.original = original

    def __str__(self) -> str:
        return f"{type(self.original).__name__}, whose text could quote a hidden field.\n{frames(self.original)}"


def conceal(error: BaseException, has_hidden: object) -> BaseException:
    return HiddenError(reveal(error)) if has_hidden else error


def conceal_cause(error: BaseException, has_hidden: object) -> None:
    """For an exception whose own text is meant for a person."""
    cause = _cause_of(error)
    if has_hidden and cause:
        error.__cause__ = conceal(cause, True)


def reveal(error: BaseException) -> BaseException:
    return error.original if isinstance(error, HiddenError) else error


def _cause_of(error: BaseException) -> BaseException | None:
    """The exception that a traceback shows before this one."""
    return error.__cause__ if error.__suppress_context__ else error.__context__


def frames(error: BaseException) -> str:
    """A traceback with no exception's text."""
    heading = "Traceback (most recent call last):\n"
    parts = [f"{heading}{''.join(format_tb(one.__traceback__))}{type(one).__name__}\n" for one in _chain(error)]
    return "\n".join(reversed(parts))


def whole_traceback(error: BaseException) -> str:
    """A traceback with every exception's text, also of those that are concealed."""
    parts = ["".join(format_exception(one, chain=False)) for one in _chain(error)]
    return "\n".join(reversed(parts))


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen, following = set[int](), reveal(error)
    while id(following) not in seen:  # an exception can be its own cause
        seen.add(id(following))
        yield following
        following = reveal(_cause_of(following) or following)
