"""Progress bars for the commands that go through every instance."""

from typing import Any

from django.core.management.base import BaseCommand
from tqdm import tqdm

from motive_django.services.maintenance.upgrade import Progress


def bar(options: dict[str, Any], unit: str, total: int | None = None, **more: Any) -> "tqdm[Any]":
    """A progress bar, which shows only on a terminal and not at verbosity 0."""
    return tqdm(total=total, unit=unit, leave=False, disable=None if options["verbosity"] else True, **more)


def report(command: BaseCommand, options: dict[str, Any], pages: Progress, total: int) -> tuple[int, int, int]:
    """Print each finding. Return the number of instances checked, of those that failed, and of those with warnings."""
    seen = failed = warned = 0
    with bar(options, " instances", total) as progress:
        for size, findings in pages:
            for finding in findings:
                progress.clear()
                command.stdout.write(str(finding) if finding.fatal else f"Warning: {finding}")
            fatal = {finding.head.number for finding in findings if finding.fatal}
            seen, failed = seen + size, failed + len(fatal)
            warned += len({finding.head.number for finding in findings} - fatal)
            progress.update(size)
    return seen, failed, warned
