"""Which instances only an operator may delete."""

from motive_django.chart.actors import SYSTEM
from motive_django.chart.errors import Refused
from motive_django.chart.machine import Machine
from motive_django.services.visits import Visit
from motive_django.stores import Head, claim_store, diary, dropped, mail, outbox


def is_kept(visit: Visit) -> bool:
    """Whether it is a record, or has work left that somebody counts on."""
    head = visit.head
    waits = head.mail_due and mail.has_events(head.number)
    return bool(is_a_record(visit) or waits or outbox.has_any(head.number) or dropped.waiting(head.ref).exists())


def is_a_record(visit: Visit) -> bool:
    """Whether it has finished, has ever been committed, has run an effect, or has a step by another person."""
    head, machine = visit.head, visit.machine
    try:
        state = visit.snapshot.state
    except Refused:
        state = tuple(head.state.split(","))
    # The present chart may call a state committed or final that was not when the head was stored.
    if head.kept or head.committed or head.done or _commits(machine, state) or _has_claim(head):
        return True
    return head.kept is None and _diary_shows_a_record(machine, head)


def _has_claim(head: Head) -> bool:
    return bool(claim_store().unspent(head.number) or next(claim_store().spent(head.number), None))


def _commits(machine: Machine, names: tuple[str, ...]) -> bool:
    leaves = [machine.nodes[name] for name in names if name in machine.nodes]
    around = (node for leaf in leaves for node in (leaf, *leaf.ancestors))
    return any(node.declared.committed or node.bit & machine.endings for node in around)


def _diary_shows_a_record(machine: Machine, head: Head) -> bool:
    """For a row of release 0.1, which forgot `committed` at a reset. Where the diary cannot tell, it is kept."""
    steps = diary.outline(head.number)
    if machine.shared and any(actor not in (head.owner, SYSTEM.key) for actor, _, _ in steps):
        return True
    left = tuple(name for _, before, _ in steps if before for name in before.split(","))
    can_commit = any(node.declared.committed for node in machine.ordered)
    first = {after for _, before, after in steps if not before}
    if not first:  # its oldest steps were pruned
        return can_commit or machine.shared
    initial = {*first, ",".join(machine.opening.state)}
    was_reset = any(before and before != after and after in initial for _, before, after in steps)
    return _commits(machine, left) or (can_commit and was_reset and not machine.nodes.keys() >= set(left))
