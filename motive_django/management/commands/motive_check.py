from typing import Any

from django.core.management.base import BaseCommand, CommandError

from motive_django.management.progress import report
from motive_django.services.maintenance import upgrade


class Command(BaseCommand):
    help = "Read every stored instance with the present charts, and list those that cannot be read. Changes nothing."

    def handle(self, *args: Any, **options: Any) -> None:
        seen, failed, warned = report(self, options, upgrade.check(), upgrade.count())
        for chart, count in upgrade.without_tenant().items():
            self.stdout.write(
                f"Warning: {chart} has instances with no tenant: {count}. "
                "Only SYSTEM and can_view reach them until ops.move gives them one."
            )
        summary = f"Checked {seen}: {failed} unreadable, {warned} with warnings."
        if failed:
            raise CommandError(summary)
        self.stdout.write(summary)
