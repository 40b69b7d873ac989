"""On random charts, the fold does what the W3C algorithm does, action by action."""

from collections import Counter
from pprint import pformat
from random import Random

import pytest

import motive_django as motive
from tests.chart.random_charts import EVENTS, JUMPS, RAISED, SENT, chart_class, random_chart
from tests.chart.w3c import Interpreter

pytestmark = pytest.mark.once

CHARTS = 240
EVENTS_PER_CHART = 30
FEATURES = [
    "compound state",
    "parallel state",
    "final state",
    "the chart ends",
    "several initial states",
    "history with a default",
    "history without a default",
    "shallow history that remembers",
    "deep history that remembers",
    "history of a parallel state",
    "history from inside its parent",
    "history from inside, which does not leave the parent's active child",
    "several targets",
    "no target",
    "internal transition that keeps its source",
    "transition of the chart itself",
    "eventless transition",
    "eventless transition after an event that nothing took",
    "raised event",
    "done event of a compound state",
    "done event of a parallel state",
    "done event of a parallel state with a parallel region",
    "several transitions at once",
    "an earlier transition wins a conflict",
    "an inner transition wins a conflict",
    "refused event",
    *(f"guard '{kind}' is {verdict}" for kind in ("in", "not in", "below", "event") for verdict in (True, False)),
]


class Watched(Interpreter):
    """The reference, noting which features a run really uses. A feature that is only declared does not count."""

    def __init__(self, root):
        super().__init__(root)
        self.used = set()
        self.unhandled = False

    def note(self, feature, happened=True):
        if happened:
            self.used.add(feature)

    def send(self, event):
        taken = super().send(event)
        self.note("refused event", not taken)
        self.note("the chart ends", not self.running)
        return taken

    def select_transitions(self, event):
        transitions = super().select_transitions(event)
        if event:
            self.unhandled = not transitions
        return transitions

    def condition_match(self, transition):
        verdict = super().condition_match(transition)
        if len(transition.guards) == 1:
            self.note(f"guard '{transition.guards[0][0]}' is {verdict}")
        return verdict

    def remove_conflicting_transitions(self, enabled):
        kept = super().remove_conflicting_transitions(enabled)
        if enabled:
            self.note("an earlier transition wins a conflict", enabled[-1] not in kept)
            self.note("an inner transition wins a conflict", enabled[0] not in kept)
        return kept

    def microstep(self, transitions):
        self.note("several transitions at once", sum(bool(each.targets) for each in transitions) > 1)
        for each in transitions:
            self.note("several targets", len(each.targets) > 1)
            self.note("no target", not each.targets)
            self.note("eventless transition", each.event is None)
            self.note("raised event", each.event in RAISED)
            self.note("eventless transition after an event that nothing took", each.event is None and self.unhandled)
            if each.event and each.event not in EVENTS:
                state = self.states[each.event.removeprefix("done.state.")]
                self.note(f"done event of a {state.kind} state")
                nested = any(child.kind == "parallel" for child in state.children)
                self.note(f"done event of a {state.kind} state with a parallel region", nested)
            if each.source is self.root:
                self.note("transition of the chart itself", each.targets)
            elif each.targets:
                self.note("internal transition that keeps its source", self.get_transition_domain(each) is each.source)
            for target in self.named(each.targets):
                if target.kind == "history":
                    self.note("history from inside its parent", each.source.is_inside(target.parent))
                    stays = self.get_transition_domain(each).is_inside(target.parent)
                    self.note("history from inside, which does not leave the parent's active child", stays)
        super().microstep(transitions)

    def add_descendant_states_to_enter(self, state, entering):
        self.note(f"{state.kind} state", state is not self.root)
        self.note("several initial states", state.kind == "compound" and len(state.initial) > 1)
        if state in self.history:
            self.note(f"{'deep' if state.deep else 'shallow'} history that remembers")
            self.note("history of a parallel state", state.parent.kind == "parallel")
        elif state.kind == "history":
            self.note(f"history {'with' if state.initial else 'without'} a default")
        super().add_descendant_states_to_enter(state, entering)


def assert_same(outcome, reference):
    assert [(each.text, each.number, each.event, each.active) for each in outcome.intents] == reference.log
    assert list(outcome.snapshot.state) == sorted(leaf.name for leaf in reference.leaves())
    assert outcome.snapshot.context.number == reference.number
    assert outcome.snapshot.done == (not reference.running)


def compare(seed):
    """Run one random chart both ways, and give the features that the run used."""
    random = Random(seed)
    root = random_chart(random)
    reference, sent = Watched(root), []
    try:
        chart = chart_class(root)
        reference.start()
        outcome = motive.begin(chart)
        assert_same(outcome, reference)
        while reference.running and len(sent) < EVENTS_PER_CHART:
            sent.append(random.choice(SENT * 3 + JUMPS))
            event = EVENTS[sent[-1]]()
            if reference.send(sent[-1]):
                outcome = motive.fold(chart, outcome.snapshot, event)
                assert_same(outcome, reference)
            else:
                with pytest.raises(motive.Refused) as refusal:
                    motive.fold(chart, outcome.snapshot, event)
                assert refusal.value.code in ("no-transition", "guard-failed")
    except (Exception, pytest.fail.Exception) as error:
        error.add_note(f"compare({seed}) sent the events {sent} to this chart:\n{pformat(root, width=120)}")
        raise
    return reference.used


def test_the_fold_agrees_with_the_w3c_algorithm_on_every_feature():
    charts_using = Counter(feature for seed in range(CHARTS) for feature in compare(seed))
    assert {feature: charts_using[feature] for feature in FEATURES if charts_using[feature] < 5} == {}
