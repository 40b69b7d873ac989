import sys
from contextlib import nullcontext
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from motive_django.chart.errors import MotiveError
from motive_django.management.progress import bar
from motive_django.services.maintenance import imports


class Command(BaseCommand):
    help = "Import the records of a motive_export file that this database lacks. If one fails, none is imported."
    requires_migrations_checks = True

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", help='The file to read, or "-" for standard input.')
        parser.add_argument(
            "--same-keys",
            action="store_true",
            help="For a file of version 1: users and groups have the same ids here, and missing ones were deleted.",
        )

    def handle(self, *args: Any, file: str, **options: Any) -> None:
        try:
            with (
                nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as source,
                bar(options, " lines", iterable=source) as lines,
            ):
                counts = imports.load(lines, self.stderr.write, same_keys=options["same_keys"])
        except (MotiveError, OSError) as error:
            raise CommandError(f"Nothing was imported. {error}") from error
        self.stdout.write(f"Imported {counts['added']} records; {counts['kept']} were here already.")
        if counts["erased"]:
            self.stdout.write(f"Left out {counts['erased']} instances that were erased here.")
