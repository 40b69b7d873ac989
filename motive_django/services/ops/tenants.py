"""Moving an instance to another tenant."""

from typing import Any

from django.utils.translation import gettext as _

from motive_django.chart.definition import SYSTEM, Role
from motive_django.services.ops.common import locked_family, operating, require
from motive_django.services.step import access, locking, state_rows
from motive_django.services.step.commit import ask_again, store_tenant
from motive_django.services.step.loaded import LoadedInstance
from motive_django.stores import Head


@locking.retried
def move(ref: str, *, tenant: Role, actor: Any, reason: str, token: str | None = None) -> None:
    """Move an instance and its children, and ask anew for their editors, viewers, assignees and excluded."""
    with operating("move", ref, actor, reason, token, str(tenant)) as (instance, _situation):
        require(has_own_tenant(instance.head), _("A child has the tenant of its parent. Move that instead."))
        role = access.require_tenant(instance.machine, tenant)
        assert role
        for member in locked_family(instance):
            # Its effect was allowed, and its step will be worked out, for the present tenant.
            require(not member.head.claim_due, _("An effect is in progress. Move it once that is settled."))
            store_tenant(member, role.key)
            moved = LoadedInstance(member.machine, member.head, member.subject())
            ask_again(moved)
            state_rows.assign_again(moved.head.number, moved.run(SYSTEM))
            state_rows.queue_check(moved)


def has_own_tenant(head: Head) -> bool:
    return not (head.parent and head.tenant)
