from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from motive_django import services


class Command(BaseCommand):
    help = "Exit with 0 once a worker with these charts has scanned without an error, and BEFORE_READY has passed."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--timeout", type=float, default=0, help="Seconds to wait. By default, it does not wait.")

    def handle(self, *args: Any, timeout: float, **options: Any) -> None:
        try:
            services.await_ready(timeout)
        except TimeoutError as error:
            raise CommandError(f"Not ready. {error}") from error
        self.stdout.write("Ready.")
