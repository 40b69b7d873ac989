"""Named boundaries at which tests and demos make the process fail."""

from collections.abc import Callable

POINTS = (
    "after_lock",  # the head is locked
    "before_write",  # the event is folded
    "after_write",  # head, diary and outbox are written, but not committed
    "before_commit",  # and so are the host's own writes
    "after_commit",  # committed, but no worker is woken
    "after_claim",  # a send's claim is committed
    "after_effect",  # its effect ran, but the receipt is not stored
    "after_receipt",  # the receipt is stored, but the step is not committed
    "before_handler",  # an intent or an activity is claimed
    "after_handler",  # its function ran, but the row is not settled
)

hooks: dict[str, Callable[[], None]] = {}


def reach(point: str) -> None:
    if hooks and point in hooks:
        hooks[point]()
