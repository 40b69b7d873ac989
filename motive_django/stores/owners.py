"""The rows that name an instance's owner."""

from motive_django.models import Assignment, Instance, Message
from motive_django.stores import sql
from motive_django.stores.ports import Head


def owned(owner: str) -> list[str]:
    return list(sql.rows(Instance).filter(owner=owner).order_by("number").values_list("ref", flat=True))


def change(head: Head, owner: str, id: str) -> None:
    """Raises IntegrityError if the new owner has an instance with this id."""
    sql.rows(Instance).filter(number=head.number).update(owner=owner, scope=head.scope and owner, id=id)
    sql.rows(Message).filter(instance=head.number, actor=head.owner).update(actor=owner)
    assignments = sql.rows(Assignment).filter(instance=head.number)
    for state, is_open in list(assignments.filter(assignee=head.owner).values_list("state", "open")):
        assignments.filter(assignee=head.owner, state=state).delete()
        changes = {"open": True} if is_open else {}
        assignments.update_or_create(changes, {"open": is_open}, instance_id=head.number, assignee=owner, state=state)
