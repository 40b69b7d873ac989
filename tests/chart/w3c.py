"""A plain, slow rendering of the algorithm in W3C SCXML, Appendix D, to compare the fold with.

It shares no code with the package. Methods are named after the procedures of the standard, and a comment that
starts with "Difference" marks each place where the package means to depart from it.
"""

from collections import deque
from dataclasses import dataclass, field

FIRST_FUEL = 2


@dataclass(eq=False)
class Transition:
    source: "State" = field(repr=False)
    event: str | None  # None is eventless, and "done.state.X" says that X completed.
    targets: list[str]
    internal: bool = False
    guards: list = field(default_factory=list)  # Pairs of a kind and a value: see `condition_match`.
    actions: list = field(default_factory=list)  # Pairs of a kind and a value: see `execute_content`.


@dataclass(eq=False)
class State:
    name: str
    kind: str  # "atomic", "compound", "parallel", "final" or "history"
    parent: "State | None" = field(default=None, repr=False)
    deep: bool = False
    initial: list[str] = field(default_factory=list)
    entry: list = field(default_factory=list)
    exit: list = field(default_factory=list)
    transitions: list[Transition] = field(default_factory=list)
    children: list["State"] = field(default_factory=list)
    histories: list["State"] = field(default_factory=list)

    def ancestors(self):
        """The states around this one, nearest first."""
        return [self.parent, *self.parent.ancestors()] if self.parent else []

    def descendants(self):
        """The states inside this one, in document order."""
        return [state for child in self.children + self.histories for state in (child, *child.descendants())]

    def is_inside(self, other):
        return self.parent is not None and (self.parent is other or self.parent.is_inside(other))


def mix(number, other):
    """Change the context's number, in such a way that the order of two changes matters."""
    return (number * 3 + other) % 7


class Interpreter:
    def __init__(self, root):
        self.root = root
        self.states = {state.name: state for state in (root, *root.descendants())}
        self.configuration = set()
        self.history = {}
        self.queue = deque()
        self.running = True
        self.event = None
        self.number, self.fuel = 0, FIRST_FUEL  # These two are the context.
        self.log = []  # What the last step logged: the text, and the number, event and active states at that point.

    def start(self):
        # Difference 1: the root is a state with entry actions, exit actions and transitions. No transition leaves it.
        entering = set()
        self.add_descendant_states_to_enter(self.root, entering)
        self.enter_states(entering)
        self.finish_macrostep()

    def send(self, event):
        """Handle an event from outside, and say whether a transition took it."""
        self.event, self.log = event, []
        transitions = self.select_transitions(event)
        if not transitions:
            # Difference 2: the event is refused, so no eventless transition gets to see it.
            return False
        self.microstep(transitions)
        self.finish_macrostep()
        return True

    def finish_macrostep(self):
        """The inner loop of mainEventLoop, and then exitInterpreter."""
        # Difference 3: the fold refuses a step of over 1,000 microsteps. No chart given to this class takes that many.
        while self.running:
            transitions = self.select_transitions(None)
            if not transitions:
                if not self.queue:
                    return
                event = self.queue.popleft()
                # Difference 4: a done event has no value, so guards and actions still see the event before it.
                if not event.startswith("done.state."):
                    self.event = event
                transitions = self.select_transitions(event)
            if transitions:
                self.microstep(transitions)
        # The states stay in the configuration afterwards only so that `leaves` can say where the chart ended.
        ending = set(self.configuration)
        self.exit_states(ending)
        self.configuration = ending

    def leaves(self):
        return [state for state in self.in_document_order(self.configuration) if not state.children]

    def in_document_order(self, states):
        return [state for state in self.states.values() if state in states]

    def named(self, names):
        return [self.states[name] for name in names]

    def select_transitions(self, event):
        enabled = []
        for leaf in self.leaves():
            candidates = (each for state in (leaf, *leaf.ancestors()) for each in state.transitions)
            # Difference 5: an event matches by its whole name, never by a prefix or a wildcard.
            first = next((each for each in candidates if each.event == event and self.condition_match(each)), None)
            if first and first not in enabled:
                enabled.append(first)
        return self.remove_conflicting_transitions(enabled)

    def condition_match(self, transition):
        checks = {
            "in": lambda name: self.states[name] in self.configuration,
            "not in": lambda name: self.states[name] not in self.configuration,
            "below": lambda number: self.number < number,
            "fuel": lambda reserve: self.fuel > reserve,
            "event": lambda name: self.event == name,
        }
        return all(checks[kind](value) for kind, value in transition.guards)

    def remove_conflicting_transitions(self, enabled):
        kept = []
        for later in enabled:
            beaten = []
            for earlier in kept:
                if self.compute_exit_set([later]) & self.compute_exit_set([earlier]):
                    if not later.source.is_inside(earlier.source):
                        break
                    beaten.append(earlier)
            else:
                kept = [each for each in kept if each not in beaten] + [later]
        return kept

    def microstep(self, transitions):
        domains = {each: self.get_transition_domain(each) for each in transitions if each.targets}
        self.exit_states(self.compute_exit_set(transitions))
        for transition in transitions:
            self.execute_content(transition.actions)
        self.enter_states(self.compute_entry_set(domains))

    def execute_content(self, actions):
        for kind, value in actions:
            if kind == "log":
                active = {state.name for state in self.configuration if state is not self.root}
                self.log.append((value, self.number, self.event, sorted(active)))
            elif kind == "raise":
                self.queue.append(value)
            elif kind == "mix":
                self.number = mix(self.number, value)
            elif kind == "refuel":
                self.fuel = value
            elif kind == "burn":
                self.fuel -= value

    def compute_exit_set(self, transitions):
        domains = [self.get_transition_domain(each) for each in transitions if each.targets]
        return {state for state in self.configuration for domain in domains if state.is_inside(domain)}

    def exit_states(self, leaving):
        for state in leaving:
            for history in state.histories:
                if history.deep:
                    self.history[history] = [leaf for leaf in self.leaves() if leaf.is_inside(state)]
                else:
                    self.history[history] = [child for child in state.children if child in self.configuration]
        for state in reversed(self.in_document_order(leaving)):
            self.execute_content(state.exit)
            self.configuration.remove(state)

    def enter_states(self, entering):
        for state in self.in_document_order(entering):
            self.configuration.add(state)
            self.execute_content(state.entry)
            if state.kind == "final" and state.parent is self.root:
                self.running = False
            elif state.kind == "final":
                self.queue.append(f"done.state.{state.parent.name}")
                grandparent = state.parent.parent
                if grandparent.kind == "parallel" and self.is_in_final_state(grandparent):
                    self.queue.append(f"done.state.{grandparent.name}")

    def is_in_final_state(self, state):
        if state.kind == "parallel":
            return all(self.is_in_final_state(region) for region in state.children)
        return any(child.kind == "final" and child in self.configuration for child in state.children)

    def compute_entry_set(self, domains):
        entering = set()
        for transition, domain in domains.items():
            for target in self.named(transition.targets):
                # Difference 6: a transition to a history from inside its parent acts as if it named what the history
                # recalls, and keeps the domain that it had before the exits. The standard works the domain out
                # again, and can enter states that were never left.
                from_inside = target.kind == "history" and transition.source.is_inside(target.parent)
                for state in self.get_effective_target_states([target]) if from_inside else [target]:
                    self.add_descendant_states_to_enter(state, entering)
            for target in self.get_effective_target_states(self.named(transition.targets)):
                self.add_ancestor_states_to_enter(target, domain, entering)
        return entering

    def add_descendant_states_to_enter(self, state, entering):
        if state.kind == "history":
            self.add_states_to_enter(self.recall(state), state.parent, entering)
            return
        entering.add(state)
        if state.kind == "compound":
            self.add_states_to_enter(self.named(state.initial) or state.children[:1], state, entering)
        elif state.kind == "parallel":
            self.add_missing_regions(state, entering)

    def add_states_to_enter(self, states, ancestor, entering):
        for state in states:
            self.add_descendant_states_to_enter(state, entering)
        for state in states:
            self.add_ancestor_states_to_enter(state, ancestor, entering)

    def add_ancestor_states_to_enter(self, state, ancestor, entering):
        for around in state.ancestors():
            if around is ancestor:
                break
            entering.add(around)
            if around.kind == "parallel":
                self.add_missing_regions(around, entering)

    def add_missing_regions(self, parallel, entering):
        for region in parallel.children:
            if not any(state.is_inside(region) for state in entering):
                self.add_descendant_states_to_enter(region, entering)

    def get_transition_domain(self, transition):
        source, targets = transition.source, self.get_effective_target_states(self.named(transition.targets))
        if transition.internal and source.kind == "compound" and all(each.is_inside(source) for each in targets):
            return source
        for around in source.ancestors():
            if around.kind == "compound" and all(each.is_inside(around) for each in targets):
                return around
        return self.root

    def get_effective_target_states(self, targets):
        states = []
        for target in targets:
            states += self.get_effective_target_states(self.recall(target)) if target.kind == "history" else [target]
        return states

    def recall(self, history):
        """The states that a history recorded, or else its default."""
        if history in self.history:
            return self.history[history]
        if history.initial:
            return self.named(history.initial)
        # Difference 7: a history needs no default. It then stands for the states that its parent starts in, or for
        # the first child if the parent starts in one of its own histories.
        parent = history.parent
        if parent.kind == "parallel":
            return parent.children
        return [state for state in self.named(parent.initial) if state not in parent.histories] or parent.children[:1]
