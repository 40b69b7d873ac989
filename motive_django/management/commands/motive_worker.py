import signal
import time
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from motive_django.chart.errors import suggest
from motive_django.services.step.reporting import log
from motive_django.services.workers import dispatcher
from motive_django.stores import sql

POLL_SECONDS = 0.1
RETRY_SECONDS = 1.0


class Command(BaseCommand):
    help = "Deliver intents, apply messages and run the scanner, with no broker."
    requires_migrations_checks = True
    stopping = False  # no threading.Event, whose lock a signal handler can deadlock on

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--queue", action="append", help='Only this queue; "default" is the default one. Can be repeated.'
        )
        parser.add_argument("--once", action="store_true", help="Exit when nothing is due.")

    def handle(self, *args: Any, queue: list[str] | None, once: bool, **options: Any) -> None:
        known = {name: name or "default" for name in dispatcher.all_queues()}
        for name in set(queue or ()) - set(known.values()):
            raise CommandError(f'No handler has the queue "{name}".{suggest(name, known.values())}')
        queues = {name for name, label in known.items() if not queue or label in queue}
        if once:
            dispatcher.work_until_idle(queues, lambda: False)
            return
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self.stop)
        while not self.stopping:
            try:
                if dispatcher.work_until_idle(queues, lambda: self.stopping):
                    time.sleep(POLL_SECONDS)
            except Exception:
                log.exception("The worker failed, and will try again.")
                sql.connection().close()
                time.sleep(RETRY_SECONDS)

    def stop(self, number: int, frame: object) -> None:
        """Let the running handler finish. A second signal ends the process at once."""
        self.stopping = True
        signal.signal(number, signal.SIG_DFL)
