"""Storing a submission for an instance that release 0.2 submitted, which kept no record of the answers."""

from collections.abc import Iterator
from functools import partial

from motive_django.chart.compiler import Edge, Machine
from motive_django.chart.compiler.pages import is_submit, receives_submission
from motive_django.chart.definition import Actor, Step
from motive_django.chart.definition.checks import Check, StoredChecks
from motive_django.chart.definition.pages import BasePage, checked_by
from motive_django.chart.definition.submissions import StoredSubmission
from motive_django.chart.fold.checks import has_input
from motive_django.chart.fold.run import Run
from motive_django.chart.fold.submitting import content_of
from motive_django.services.step import submissions
from motive_django.services.step.loaded import LoadedInstance
from motive_django.stores import DiaryRow, diary


def store_submission(instance: LoadedInstance) -> None:
    """Its checks are stored too, so that from now on reading it runs no form. The token stays."""
    head, machine = instance.head, instance.machine
    if head.submitted or head.checks or head.claim_due or not machine.pages:
        return
    run = instance.run(Actor.from_key(head.owner))
    closed = [page for page in machine.pages if not run.checks.is_editable(page)]
    if not closed or (step := _submitting_step(instance)) is None:
        return
    checks = {machine.places[page].key: check for page, check in _checks(run, closed)}
    if all(check.is_skipped for check in checks.values()):
        return
    submission = StoredSubmission(1, step.position, step.at, step.actor, content_of(checks), reconstructed=True)
    submissions.save([(head.number, submission)])
    instance.save_reconstructed_checks(StoredChecks(checks, 1).dump())


def _checks(run: Run, pages: list[BasePage]) -> Iterator[tuple[BasePage, Check]]:
    step = run.step(run.machine.root)
    for page in pages:
        check = run.call(page.reconstruct, step) if run.call(partial(_was_asked, page), step) else None
        skipped = Check(page.field, run.machine.places[page].section, page.input_hash(step), is_skipped=True)
        yield page, (check or skipped)._replace(is_submitted=True)


def _was_asked(page: BasePage, step: Step) -> bool:
    """A page that has no input, and needs some, was not asked, whatever its `when` says today."""
    return page.applies(step) and (has_input(page, step.context) or page.passes(step))


def _submitting_step(instance: LoadedInstance) -> DiaryRow | None:
    """The last step that submitted. If retention has deleted steps, the oldest that is left stands for it."""
    head, machine = instance.head, instance.machine
    checking = [edge for edge in machine.edges if checked_by(edge)]
    rows = diary.page(head.number, 0, None)
    for row in reversed(rows):
        if any(_submits(machine, edge, row) for edge in checking):
            return row
    is_pruned = not rows or rows[0].position > 1
    if is_pruned and (instance.config.read_only or any(map(receives_submission, instance.config.nodes))):
        position, at = (rows[0].position - 1, rows[0].at) if rows else (head.position, head.now)
        return DiaryRow(position, "", "{}", False, head.owner, None, None, "", "", None, None, at)
    return None


def _submits(machine: Machine, edge: Edge, row: DiaryRow) -> bool:
    if getattr(edge.trigger, "stored_name", None) != row.event or not is_submit(edge):
        return False
    left = [machine.nodes.get(name) for name in row.from_state.split(",")]
    return any(node is None or edge.source.contains(node) for node in left)  # a deploy may have renamed it
