"""Which actions would be accepted now. Each rule is the one that the action itself applies under the lock."""

from motive_django.services.ops import erasure, holds, receipts, repairs, tenants
from motive_django.services.ops.common import Situation
from motive_django.services.step.loaded import LoadedInstance
from motive_django.stores import failures


def available_actions(
    situation: Situation, instance: LoadedInstance | None, *, is_readable: bool, is_damaged: bool
) -> list[str]:
    """A snapshot is neither readable nor damaged if this process lacks its chart, or its version."""
    head, claim = situation.head, situation.claim
    applies: dict[str, object] = {
        "record_receipt": claim and receipts.takes_receipt(head, claim),
        "release_claim": claim and not receipts.may_be_running_until(claim),
        "retry": instance and holds.can_retry(instance, situation),
        "skip": instance and holds.can_skip(instance, situation, is_readable=is_readable),
        "acknowledge": situation.waiting[0] and failures.to_acknowledge(situation.ref, situation.claim_key).exists(),
    }
    if head and instance:
        applies |= {
            "resume": head.parked and (is_readable or head.parked not in holds.NEED_THE_CHART),
            "pause": not head.parked and not head.done,
            "repair": is_damaged or (is_readable and not repairs.is_frozen(head)),
            "move": is_readable and instance.machine.tenanted and tenants.has_own_tenant(head) and not head.claim_due,
            "purge": not erasure.why_not_purge(head, situation),
            "erase": True,
        }
    return [action for action, does in applies.items() if does]
