"""The jobs that run effects: one that is due with nobody waiting, and one that carries on an unfinished send."""

import time
from collections.abc import Callable, Mapping
from contextvars import Context
from datetime import timedelta
from functools import partial
from typing import Any

from motive_django.chart.definition.effects import EFFECT_TIMEOUT
from motive_django.chart.definition.handlers import Options
from motive_django.chart.errors import Refused
from motive_django.services.effects import recovery, unattended
from motive_django.services.step.loaded import LoadedInstance
from motive_django.services.step.outages import OUTAGES
from motive_django.services.step.reporting import log
from motive_django.services.workers.runners import Job, JobKind, Result
from motive_django.stores import outbox
from motive_django.stores.outbox import LeasedRow


class DueEffectJob(Job):
    """Its row only says that the instance's first message has an effect."""

    runs_effects = True

    def prepare(self, row: LeasedRow) -> Callable[[], Any]:
        self.allow(EFFECT_TIMEOUT)
        return partial(unattended.run_first, self.kind.source, row.instance_id, self.allow)

    def store(self, result: Result, instance: LoadedInstance | None, state: str | None) -> None:
        """The row is still there, so no effect has run. The message counts the attempts, and this is no failure."""
        if not isinstance(result.error, (Refused, *OUTAGES)):
            log.error("The effect of %s could not be claimed.", self.rows[0].ref, exc_info=result.error)
        outbox.postpone(self.rows[0].number, self.fence, recovery.SHORTEST_WAIT)


class EffectJob(Job):
    """Carries on a send that its sender left unfinished. Its claim is its lease, so it has no row in the outbox."""

    runs_effects = True

    def __init__(self, kind: "EffectKind", instance: int) -> None:
        super().__init__(kind, [], "", False)
        self.instance, self.next_looks = instance, kind.next_looks

    def run(self, wrap: Callable[[Callable[[], Any]], Any] | None = None) -> Result:
        self.allow(EFFECT_TIMEOUT)
        wait = Context().run(recovery.recover, self.instance, self.allow)
        self.next_looks[self.instance] = time.monotonic() + min(wait, recovery.LONGEST_WAIT).total_seconds()
        return Result(1)

    def allow(self, span: timedelta) -> None:
        super().allow(span)
        self.next_looks[self.instance] = self.deadline  # the next attempt records that this one has lapsed

    def needs_only_deleting(self, result: Result) -> bool:
        return True


class EffectKind(JobKind):
    """The unfinished sends of one chart."""

    def __init__(self, chart: str) -> None:
        super().__init__(f"effects:{chart}", EffectJob, chart, Options())
        self.next_looks: dict[int, float] = {}  # for each frozen instance, when its claim is next worth a look

    @property
    def batch(self) -> int:
        return 0

    def note_handed_back(self, job: Any) -> None:
        super().note_handed_back(job)
        self.next_looks[job.instance] = 0

    def note_frozen(self, overdue: Mapping[int, bool]) -> None:
        now = time.monotonic()
        for instance in list(self.next_looks):
            if instance not in overdue:
                self.next_looks.pop(instance, None)
        for instance, is_overdue in overdue.items():
            self.next_looks.setdefault(instance, now if is_overdue else now + 0.5)  # most senders are done by then
        self.has_due_rows = any(moment <= now for moment in self.next_looks.copy().values())

    def lease(self, count: int, worker: str, holding: int = 0, *, alone: bool, durable: bool = True) -> list[Job]:
        now, looks = time.monotonic(), self.next_looks.copy()
        chosen = sorted((instance for instance in looks if looks[instance] <= now), key=looks.__getitem__)[:count]
        self.next_looks.update(dict.fromkeys(chosen, now + EFFECT_TIMEOUT.total_seconds()))
        return [EffectJob(self, instance) for instance in chosen]
