"""python-statemachine. It has no pure function, so a live machine changes in place."""

from statemachine import State, StateChart

from benchmarks import jobs


class FlatChart(StateChart):
    count = 0

    even = State(initial=True)
    odd = State()
    flip = even.to(odd) | odd.to(even)

    def on_flip(self):
        self.count += 1


class NestedChart(StateChart):
    count = 0

    class both(State.Parallel):
        class left(State.Compound):
            class left_inner(State.Compound):
                left_even = State(initial=True)
                left_odd = State()
                flip = left_even.to(left_odd) | left_odd.to(left_even)

        class right(State.Compound):
            class right_inner(State.Compound):
                right_even = State(initial=True)
                right_odd = State()
                flip = right_even.to(right_odd) | right_odd.to(right_even)

    def on_flip(self):
        self.count += 1


class Flat(jobs.Fold):
    chart = FlatChart

    def create(self):
        self.machine = self.chart()

    def call(self, _):
        self.machine.send("flip")

    def count(self):
        return self.machine.count


class Nested(Flat):
    regions = 2
    chart = NestedChart
