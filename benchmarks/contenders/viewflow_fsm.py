"""viewflow.fsm: a flow class around the model, which saves and logs in `on_success`."""

from viewflow import fsm

from benchmarks.contenders.orm import jobs as orm


class Flow:
    state = fsm.State(["even", "odd"], default="even")

    def __init__(self, order, request_id):
        self.order, self.request_id = order, request_id

    @state.getter()
    def _get_state(self):
        return self.order.state

    @state.setter()
    def _set_state(self, value):
        self.order.state = value

    @state.on_success()
    def _save(self, descriptor, source, target):
        self.order.save(update_fields=["state", "context"])
        orm.record(self.order, self.request_id, source, target)

    @state.transition(source="even", target="odd")
    @state.transition(source="odd", target="even")
    def flip(self):
        self.order.context["count"] += 1


class Step(orm.Step):
    def flip(self, order, request_id):
        Flow(order, request_id).flip()
