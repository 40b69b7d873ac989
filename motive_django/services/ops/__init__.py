"""What operators can do. Each action needs its own permission and a reason, and leaves a record.

`token=` is the instance's token, or its `stamp`: the action is refused if that has changed since.
"""

from motive_django.services.ops.common import stamp
from motive_django.services.ops.erasure import erase, purge
from motive_django.services.ops.holds import pause, resume, retry, skip
from motive_django.services.ops.receipts import acknowledge, record_receipt, release_claim
from motive_django.services.ops.repairs import repair
from motive_django.services.ops.tenants import move

__all__ = [
    "acknowledge", "erase", "move", "pause", "purge", "record_receipt", "release_claim", "repair", "resume",
    "retry", "skip", "stamp",
]  # fmt: skip
