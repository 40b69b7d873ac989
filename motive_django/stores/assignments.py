"""Assignments: for whom an instance waits, or once waited."""

from collections.abc import Collection, Iterable

from motive_django.models import Assignment
from motive_django.stores import sql
from motive_django.stores.sql import ASSIGNMENT

# The intent with which a worker checks that an instance waits for somebody. It does not count as unfinished work.
CHECK = "motive:check-assignees"


def open_among(numbers: Collection[int]) -> list[tuple[int, str, str]]:
    """The instance's number, the state and the assignee's key of each open assignment of these instances."""
    where, params = sql.among("instance_id", numbers)
    return sql.query(f'SELECT instance_id, state, assignee FROM {ASSIGNMENT} WHERE {where} AND "open"', params)


def assignees_ever(number: int) -> set[str]:
    """The keys of those for whom an instance waits, or once waited."""
    return set(sql.rows(Assignment).filter(instance=number).values_list("assignee", flat=True))


def unassign(key: str) -> list[tuple[str, str, str]]:
    """Delete the assignments of an assignee. Return the chart, ref and state of those that were open."""
    rows = sql.rows(Assignment).filter(assignee=key)
    waiting = list(rows.filter(open=True).values_list("instance__chart", "instance__ref", "state"))
    rows.delete()
    return waiting


def add(assignments: Iterable[tuple[int, str, str]]) -> None:
    """Each assignment is the number of an instance, a state and an assignee's key."""
    rows = ((*assignment, True) for assignment in assignments)
    reopen = 'ON CONFLICT (instance_id, assignee, state) DO UPDATE SET "open" = TRUE'
    sql.insert(ASSIGNMENT, ("instance_id", "state", "assignee", "open"), rows, reopen)
