from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from motive_django.chart import drawing, registry
from motive_django.chart.errors import MotiveError, suggest

FORMATS = {"mermaid": drawing.mermaid, "dot": drawing.dot, "svg": drawing.svg}


class Command(BaseCommand):
    help = "Print a drawing of a chart."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("chart", help="The chart's name.")
        parser.add_argument("--format", choices=FORMATS, default="mermaid")

    def handle(self, *args: Any, chart: str, format: str, **options: Any) -> None:
        machine = registry.find(chart)
        if machine is None:
            known = ", ".join(sorted(registry.charts)) or "none"
            raise CommandError(f'No chart is named "{chart}".{suggest(chart, registry.charts)} Charts: {known}.')
        try:
            self.stdout.write(FORMATS[format](machine))
        except MotiveError as error:
            raise CommandError(error) from error
