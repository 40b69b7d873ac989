import signal
import threading
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from motive_django.services import worker
from motive_django.services.failures import log
from motive_django.stores import sql

POLL_SECONDS = 0.1
RETRY_SECONDS = 1.0


class Command(BaseCommand):
    help = "Deliver intents, apply messages and run the scanner, with no broker."
    requires_migrations_checks = True

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--queue", action="append", help='Only this queue; "default" is the default one. Can be repeated.'
        )
        parser.add_argument("--once", action="store_true", help="Exit when nothing is due.")

    def handle(self, *args: Any, queue: list[str] | None, once: bool, **options: Any) -> None:
        queues = {*queue, *([None] if "default" in queue else [])} if queue else worker.all_queues()
        if once:
            worker.work_until_idle(queues, bool)
            return
        stopping = threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *args: stopping.set())
        while not stopping.is_set():
            try:
                worker.work_until_idle(queues, stopping.is_set)
                stopping.wait(POLL_SECONDS)
            except Exception:
                log.exception("The worker failed, and will try again.")
                sql.connection().close()
                stopping.wait(RETRY_SECONDS)
