"""xstate-statemachine's model mixin, with its own row lock, inbox, audit log and outbox."""

from xstate_statemachine.contrib.django import DjangoInbox, DjangoOutboxStore, StatechartField, TransitionLog
from xstate_statemachine.contrib.django.mixin import StatechartModelMixin
from xstate_statemachine.eda import OutboxPlugin
from xstate_statemachine.persistence import IdempotencyPlugin

from benchmarks import jobs
from benchmarks.contenders.site import Migrated
from benchmarks.contenders.xstate import flipping


class Counter(StatechartModelMixin):
    statechart = StatechartField()
    statechart_machine = {
        "id": "counter",
        "context": {"count": 0, "form": jobs.form(1)},
        **flipping(meta={"publish": {"type": "flipped", "data": ["count"]}}),
    }
    statechart_plugins = [
        IdempotencyPlugin(DjangoInbox(), principal=lambda event: "ada"),
        OutboxPlugin(DjangoOutboxStore()),
    ]

    class Meta:
        app_label = "orm"


class Step(Migrated, jobs.Step):
    def create(self):
        Counter.objects.create(pk=self.key)

    def prepare(self, count):
        # `send` reads the row again under its lock, so a caller need not load it for each step.
        self.counter = Counter.objects.get(pk=self.key)
        return super().prepare(count)

    def call(self, request_id):
        self.counter.send("FLIP", idempotency_key=request_id)

    def written(self):
        return {
            "count": sum(counter.machine.context["count"] for counter in Counter.objects.all()),
            "history": TransitionLog.objects.count(),
            "outbox": DjangoOutboxStore().count(),
        }
