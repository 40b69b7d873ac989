"""xstate-statemachine's pure function, and its live interpreter, which is faster as it copies nothing."""

from xstate_statemachine import SyncInterpreter, assign, create_machine, get_initial_snapshot, pure_transition

from benchmarks import jobs

COUNT = assign({"count": lambda step: step["context"]["count"] + 1})


def flipping(**transition) -> dict:
    def to(target):
        return {"on": {"FLIP": {"target": target, "actions": [COUNT], **transition}}}

    return {"initial": "even", "states": {"even": to("odd"), "odd": to("even")}}


class Flat(jobs.Fold):
    chart = flipping()

    def create(self):
        self.machine = create_machine({"id": "fold", "context": {"count": 0}, **self.chart})
        self.snapshot = get_initial_snapshot(self.machine)

    def call(self, _):
        self.snapshot, _ = pure_transition(self.machine, self.snapshot, "FLIP")

    def count(self):
        return self.snapshot.context["count"]


class Nested(Flat):
    regions = 2
    region = {"initial": "inner", "states": {"inner": flipping()}}
    chart = {
        "initial": "both",
        "states": {"both": {"type": "parallel", "states": {"a": region, "b": region}}},
    }


class LiveFlat(Flat):
    def create(self):
        super().create()
        self.interpreter = SyncInterpreter(self.machine).start()

    def call(self, _):
        self.interpreter.send("FLIP")

    def count(self):
        return self.interpreter.context["count"]


class LiveNested(LiveFlat, Nested):
    pass
