"""Keeping an instance's editors, viewers, authors and excluded people up to date."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from motive_django.chart import codec
from motive_django.chart.definition import SYSTEM, Actor
from motive_django.chart.errors import Refused
from motive_django.chart.fold.run import Run
from motive_django.services.step import access
from motive_django.services.step.loaded import LoadedInstance
from motive_django.services.step.reporting import log, without_values
from motive_django.stores import assignments, participants
from motive_django.stores.host import memberships
from motive_django.stores.participants import ANSWERED, AUTHOR, EDITOR, EXCLUDED, VIEWER, Row


class ChangedRows(NamedTuple):
    added: list[Row]
    removed: list[Row]

    @property
    def are_exclusions(self) -> bool:
        return any(row.kind in (EXCLUDED, ANSWERED) for row in (*self.added, *self.removed))


class Asked(NamedTuple):
    """The keys of a state's assignees, and of those whom it excludes."""

    assignees: frozenset[str]
    excluded: frozenset[str]


def plan(instance: LoadedInstance, run: Run, values: dict[str, Any], *, ask: bool) -> ChangedRows | None:
    """Work out which rows change, and note their new hash in `values`. Without `ask`, nobody gains access.

    The hash has two parts: the editors and viewers, then the excluded. A save stores only the first.
    """
    authors = [Row(run.actor.key, AUTHOR)] if _is_new_author(instance, run) else []
    added, removed = list[Row](), list[Row]()
    if ask and (instance.machine.has_people or instance.head.people):
        added, removed = _at_step(instance, run, values)
    elif instance.machine.has_people:
        added, removed = _at_save(instance, run, values)
        if authors or instance.head.version != instance.machine.version:
            added += _newly_excluded(instance, run)
    return ChangedRows(authors + added, removed) if authors or added or removed else None


def _is_new_author(instance: LoadedInstance, run: Run) -> bool:
    actor = run.actor
    if not run.edited or actor is SYSTEM or actor.key == instance.head.owner:
        return False
    return not instance.standing(actor).is_author


def _at_step(instance: LoadedInstance, run: Run, values: dict[str, Any]) -> ChangedRows:
    granted, excluded = _granted(run, EDITOR) + _granted(run, VIEWER), _excluded(run)
    excluding = [node.name for node in run.config.with_rows if node.assignees and node.excluded]
    digest = codec.fingerprint(sorted(granted)) + codec.fingerprint(sorted(excluded), excluding)
    if digest == instance.head.people:
        return ChangedRows([], [])
    values["people"] = digest
    return _difference(instance, run, granted + excluded)


def _at_save(instance: LoadedInstance, run: Run, values: dict[str, Any]) -> ChangedRows:
    """Input may be half typed, and could name the wrong person. So it only takes access away."""
    answers = _answers(run)
    named = {row for rows in answers.values() for row in rows}
    digest = codec.fingerprint(sorted(named))
    is_complete = EDITOR in answers and VIEWER in answers
    if is_complete and (instance.head.people or "").startswith(digest):
        return ChangedRows([], [])
    values["people"] = digest if is_complete else "unknown"
    stored = {row for row in participants.of_instance(instance.head.number) if row.kind in answers}
    before = set(stored)
    if instance.head.version != instance.machine.version:  # this stores the upgrade, which does grant access
        before.update(*_answers(instance.run(SYSTEM)).values())
    before |= {row._replace(kind=VIEWER) for row in before}  # an editor can become a viewer
    return ChangedRows(sorted((named & before) - stored), sorted(stored - named))


def _answers(run: Run) -> dict[str, list[Row]]:
    """The editors and the viewers, by kind. A kind whose function raises is left out, so that no input is lost."""
    answers = {}
    for kind in (EDITOR, VIEWER):
        try:
            answers[kind] = _granted(run, kind)
        except Refused as refusal:
            why = without_values(refusal)
            log.warning("The %ss of %s %s stay as they were: %s", kind, run.machine.name, run.origin.ref, why)
    return answers


def _granted(run: Run, kind: str) -> list[Row]:
    chart = run.machine.chart
    return [Row(key, kind) for key in run.people(chart.editors if kind == EDITOR else chart.viewers)]


def _newly_excluded(instance: LoadedInstance, run: Run) -> list[Row]:
    """An author may be excluded from now on, which must not wait for the next step."""
    with suppress(Refused):  # the input is kept, and `assigned` asks the function itself
        if excluded := _excluded(run):
            known = {row._replace(kind=EXCLUDED) for row in _stored(instance)}
            return [row for row in excluded if row not in known]
    return []


def _excluded(run: Run) -> list[Row]:
    waiting = (node for node in run.config.with_rows if node.assignees)
    return [Row(key, EXCLUDED, node.name) for node in waiting for key in run.excluded_from(node)]


def _stored(instance: LoadedInstance) -> set[Row]:
    rows = [] if instance.is_new else participants.of_instance(instance.head.number)
    # The write renames the states of an older version before it changes these rows.
    is_upgraded = instance.content and instance.head.version != instance.machine.version
    renamed = instance.successors(instance.config) if is_upgraded else {}
    return {row._replace(state=renamed.get(row.state) or row.state) for row in rows}


def _difference(instance: LoadedInstance, run: Run, wanted: list[Row]) -> ChangedRows:
    """The rows of states that were left stay, so that whoever they excluded is no past assignee either."""
    stored = _stored(instance)

    def has_answered(row: Row) -> bool:
        if row._replace(kind=ANSWERED) in stored:
            return True
        is_own_step = row.holder == run.actor.key and row not in stored and not instance.is_new
        return is_own_step and instance.stored_names((row.state,))[0] in instance.standing(run.actor).assigned

    rows = {row._replace(kind=ANSWERED) if row.kind == EXCLUDED and has_answered(row) else row for row in wanted}
    active = {node.name for node in run.config.with_rows}
    live = {row for row in stored if row.kind in (EDITOR, VIEWER) or (row.kind != AUTHOR and row.state in active)}
    return ChangedRows(sorted(rows - stored), sorted(live - rows))


def asked_by_state(instance: LoadedInstance) -> dict[str, Asked]:
    """Whom each state waits for, as that is stored."""
    number, keys = instance.head.number, defaultdict(set)
    for state, key in assignments.open_ones(number):
        keys[state].add(key)
    rows = participants.of_instance(number) if instance.machine.has_excluded else ()
    barred = [row for row in rows if row.kind in (EXCLUDED, ANSWERED)]
    return {
        state: Asked(frozenset(own), frozenset(row.holder for row in barred if row.state == state))
        for state, own in keys.items()
    }


def who_can_answer(instance: LoadedInstance, asked: Asked) -> Iterator[Actor]:
    """The active people behind a state's assignees, less the excluded and those who lack the tenant."""
    for person in memberships.people(asked.assignees):
        if not person.is_among(asked.excluded) and access.is_admitted(instance.machine, instance.head.tenant, person):
            yield person


def save(changes: list[tuple[int, ChangedRows]]) -> None:
    """Each comes with the number of its instance."""
    for number, (_, removed) in changes:
        participants.remove(number, removed)
    participants.add((number, row) for number, (added, _) in changes for row in added)
