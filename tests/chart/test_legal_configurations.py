"""Random charts, with transitions to history states from anywhere, never leave a legal configuration."""

from collections import Counter
from random import Random

import pytest

import motive_django as motive
from motive_django import on

pytestmark = pytest.mark.once

EVENTS = [type(name, (motive.Event,), {"__module__": __name__}) for name in "ABC"]


class Moved(motive.Intent):
    state: str
    by: int


class Sketch:
    """A random tree of states."""

    def __init__(self, random, base, parent, everyone, depth):
        self.name, self.base, self.parent = f"S{len(everyone)}", base, parent
        self.children, self.histories = [], []
        everyone.append(self)
        if base is motive.History or not (depth and (base is not motive.State or random.random() < 0.7)):
            return
        for _ in range(random.randint(2, 3)):
            kind = motive.Parallel if depth > 1 and random.random() < 0.35 else motive.State
            self.children.append(Sketch(random, kind, self, everyone, depth - 1))
        if random.random() < 0.6:
            self.histories.append(Sketch(random, motive.History, self, everyone, 0))

    def inside(self):
        return [state for child in self.children for state in (child, *child.inside(), *child.histories)]

    def around(self):
        return [self.parent, *self.parent.around()] if self.parent else []

    def build(self, random, targets):
        body = {child.name: child.build(random, targets) for child in self.children + self.histories}
        if self.base is motive.History:
            initial = random.choice([None, random.choice(self.parent.inside()).name])
            return type(self.name, (self.base,), {"deep": random.random() < 0.5, "initial": initial})
        outer = [history for state in self.around() for history in state.histories]
        near = self.parent.children if self.parent else []
        body["transitions"] = [
            on(event, random.choice(random.choice([outer, near, []]) or targets).name, internal=random.random() < 0.3)
            for event in EVENTS
            if random.random() < 0.6
        ]
        if self.children and self.base is not motive.Parallel and random.random() < 0.3:
            body["initial"] = random.choice(self.inside() + self.histories).name
        body["entry"] = [motive.emit(lambda step: Moved(state=self.name, by=1))]
        body["exit"] = [motive.emit(lambda step: Moved(state=self.name, by=-1))]
        return type(self.name, (self.base,), body | {"name": "random"})


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in range(0, 400, 100)], ids=str)
def test_a_random_chart_stays_legal_and_enters_only_what_is_not_active(seeds):
    steps = 0
    for seed in seeds:
        random, everyone = Random(seed), []
        root = Sketch(random, motive.Chart, None, everyone, 3)
        chart = root.build(random, everyone[1:])
        snapshot, moves = motive.begin(chart)
        entered = Counter()
        for _ in range(20):
            for move in moves:
                entered[move.state] += move.by
                assert entered[move.state] in (0, 1), seed
            active = [state for state in everyone if entered[state.name]]
            assert snapshot.state == tuple(sorted(state.name for state in active if not state.children)), seed
            for state in active:
                wanted = len(state.children) if state.base is motive.Parallel else min(len(state.children), 1)
                assert sum(child in active for child in state.children) == wanted, seed
                assert state is root or state.parent in active, seed
            try:
                snapshot, moves = motive.fold(chart, snapshot, random.choice(EVENTS)())
                steps += 1
            except motive.Refused as refusal:
                assert refusal.code == "no-transition", seed
                moves = []
    assert steps > 15 * len(seeds)
