from typing import Any

from django.core.management.base import BaseCommand, CommandError

from motive_django.management.progress import report
from motive_django.services.maintenance import upgrade


class Command(BaseCommand):
    help = "Store every instance at its chart's present version. It can be stopped, and run again."
    requires_migrations_checks = True

    def handle(self, *args: Any, **options: Any) -> None:
        seen, failed, left = report(self, options, upgrade.upgrade(), upgrade.count(outdated=True))
        summary = f"Upgraded {seen - failed - left}: {failed} unreadable, {left} left for later."
        # Succeed only if the chart's old upgrade functions can now be deleted.
        if failed or left:
            raise CommandError(summary)
        self.stdout.write(summary)
