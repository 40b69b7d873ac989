import os
from contextlib import ExitStack
from functools import partial
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from motive_django.management.progress import bar
from motive_django.services import exporting


class Command(BaseCommand):
    help = "Write every instance, with its diary, claims and unfinished work, as JSON Lines."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("-o", "--output", help="The file to write. By default, standard output.")

    def handle(self, *args: Any, output: str | None, **options: Any) -> None:
        private = partial(os.open, mode=0o600)  # it holds every context, unsealed
        try:
            with ExitStack() as stack:
                file = (
                    stack.enter_context(open(output, "w", encoding="utf-8", opener=private)) if output else self.stdout
                )
                progress = stack.enter_context(bar(options, " lines"))
                for line in exporting.lines():
                    file.write(line + "\n")
                    progress.update()
        except OSError as error:
            raise CommandError(f"The export could not be written: {error}") from error
