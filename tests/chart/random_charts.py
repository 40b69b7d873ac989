"""Makes random charts for the reference interpreter, and writes the same charts as the package's classes."""

from itertools import count

import motive_django as motive
from tests.chart.w3c import FIRST_FUEL, State, Transition, mix

SENT = ["A", "B", "C"]
RAISED = ["X", "Y"]
JUMPS = ["J", "K", "L"]  # The chart itself takes these, so that a run does not get stuck in one corner of it.
EVENTS = {name: type(name, (motive.Event,), {"__module__": __name__}) for name in SENT + RAISED + JUMPS}
BASES = {"parallel": motive.Parallel, "final": motive.Final, "history": motive.History}


class Numbers(motive.Context):
    number: int = 0
    fuel: int = FIRST_FUEL


class Logged(motive.Intent):
    text: str
    number: int
    event: str | None
    active: list[str]


def random_chart(random):
    root = random_tree(random)
    for state in (root, *root.descendants()):
        if state.kind == "history":
            if random.random() < 0.6:
                choices = [each for each in state.parent.descendants() if each not in state.parent.histories]
                state.initial = random_targets(random, choices)
            continue
        if state.kind == "compound" and random.random() < 0.4:
            state.initial = random_targets(random, [each for each in state.descendants() if each.kind != "final"])
        state.entry = random_actions(random, f"enter {state.name}")
        state.exit = random_actions(random, f"exit {state.name}")
        fewest, most = (0, 0) if state.kind == "final" else (0, 2) if state.children else (2, 3)
        for _ in range(random.randint(fewest, most)):
            state.transitions.append(random_transition(random, state, root))
        if state.kind == "parallel" and can_complete(state):
            # This shows every done event of the state that no other transition takes.
            state.transitions.append(Transition(state, f"done.state.{state.name}", [], actions=[("log", "done")]))
    histories = [state for state in root.descendants() if state.kind == "history"]
    finals = [state for state in root.descendants() if state.kind == "final"]
    for event, choices in zip(JUMPS, [root.descendants(), histories, finals], strict=True):
        if choices:
            targets = random_targets(random, choices, more=0.95 if choices is finals else 0.5)
            root.transitions.append(Transition(root, event, targets, actions=[("log", "jump"), ("refuel", 3)]))
    return root


def random_tree(random):
    """Make a tree of states that is big enough to be interesting, and small enough to be quick."""
    while True:
        root = State("Root", "compound")
        add_children(random, root, (f"S{number}" for number in count()), depth=random.choice([3, 4, 4, 5]))
        if 8 <= len(root.descendants()) <= 24:
            return root


def add_children(random, parent, names, depth):
    """Give a state its children. The first is never final, so that a chart does not end as it starts."""
    for index in range(random.choice([1, 2, 2, 2, 2, 2, 2, 2, 3, 3])):
        if parent.kind == "parallel":
            weights = {"atomic": 1, "compound": 15, "parallel": 1 if index or parent.parent.parent else 20}
        elif index == 1 and parent.parent and parent.parent.kind == "parallel":
            weights = {"atomic": 1, "final": 9}  # A parallel state completes only if all its regions can.
        elif parent.parent:
            weights = {"atomic": 4, "compound": 2, "parallel": 1, "final": 4 if index else 0}
        else:
            weights = {"atomic": 1, "compound": 2, "parallel": 4, "final": 3 if index else 0}
        if depth == 1:
            weights |= {"compound": 0, "parallel": 0}
        (kind,) = random.choices(list(weights), list(weights.values()))
        child = State(next(names), kind, parent)
        parent.children.append(child)
        if kind in ("compound", "parallel"):
            add_children(random, child, names, depth - 1)
    for _ in range(random.choice([0, 0, 0, 0, 1, 1, 2]) if parent.parent else 0):
        parent.histories.append(State(next(names), "history", parent, deep=random.random() < 0.6))


def random_targets(random, choices, more=0.5):
    """Name one state, or several that can be active together. `more` is the chance of adding another."""
    targets = [random.choice(choices)]
    while random.random() < more:
        choices = [state for state in choices if in_different_regions(state, targets[-1])]
        if not choices:
            break
        targets.append(random.choice(choices))
    return [target.name for target in targets]


def in_different_regions(one, other):
    one, other = (state.parent if state.kind == "history" else state for state in (one, other))
    if one is other or one.is_inside(other) or other.is_inside(one):
        return False
    return next(around for around in one.ancestors() if other.is_inside(around)).kind == "parallel"


def random_actions(random, text):
    actions = [("log", text)]
    if random.random() < 0.3:
        actions.append(("mix", random.randrange(7)))
    if random.random() < 0.12:
        actions.append(("raise", random.choice(RAISED)))
    random.shuffle(actions)
    return actions


def random_guard(random, root):
    state = random.choice([each for each in root.descendants() if each.kind != "history"]).name
    event = random.choice(SENT + RAISED * 3)
    return random.choice([("in", state), ("not in", state), ("below", random.randint(1, 5)), ("event", event)])


def random_transition(random, source, root):
    # Most targets are near the source, because only then can several regions move in one microstep.
    around = [state for state in (source, *source.ancestors()) if state.children]
    choices = random.choice([around[0].children, around[0].descendants(), random.choice(around).descendants()])
    if random.random() < 0.2:
        choices = [history for state in around for history in state.histories] or choices
    targets = random_targets(random, choices) if random.random() < 0.85 else []
    guards = [random_guard(random, root) for _ in range(random.choice([0, 0, 0, 1, 1, 2]))]
    completing = [state for state in (source, *source.descendants()) if state.parent and can_complete(state)]
    event = random.choice(SENT * 3 + RAISED)
    if completing and random.random() < (0.7 if source.kind == "parallel" else 0.3):
        event = f"done.state.{random.choice([completing[0], random.choice(completing)]).name}"
    elif targets and not source.children and random.random() < 0.15:
        event, guards = None, [*guards, random_guard(random, root)]
    actions = random_actions(random, f"transition {len(source.transitions)} of {source.name}")
    # A transition that the chart sets off by itself burns fuel, so every step comes to an end.
    if event in SENT:
        actions.append(("refuel", 3))
    else:
        guards.append(("fuel", 0))
        actions.append(("burn", 1))
    return Transition(source, event, targets, random.random() < 0.3, guards, actions)


def can_complete(state):
    if state.kind == "parallel":
        return any(can_complete(region) for region in state.children)
    return any(child.kind == "final" for child in state.children)


def chart_class(root):
    """Write a chart as the nested classes that a user would."""
    names = sorted(state.name for state in root.descendants() if state.kind != "history")

    def members(state):
        body = {
            child.name: type(child.name, (BASES.get(child.kind, motive.State),), members(child))
            for child in state.children + state.histories
        }
        body["entry"] = [add_action(motive, action, names) for action in state.entry]
        body["exit"] = [add_action(motive, action, names) for action in state.exit]
        body["transitions"] = [write_transition(transition, names) for transition in state.transitions]
        return body | {option: value for option in ("initial", "deep") if (value := getattr(state, option))}

    class Base(motive.Chart[Numbers]): ...

    return type(root.name, (Base,), {"name": "random", **members(root)})


def write_transition(transition, names):
    event, targets, internal = transition.event, transition.targets, transition.internal
    if event is None:
        written = motive.always(*targets, internal=internal)
    elif event in EVENTS:
        written = motive.on(EVENTS[event], *targets, internal=internal)
    else:
        written = motive.done(event.removeprefix("done.state."), *targets, internal=internal)
    for guard in transition.guards:
        written = written.when(write_guard(*guard))
    for action in transition.actions:
        written = add_action(written, action, names)
    return written


def write_guard(kind, value):
    return {
        "in": lambda step: step.is_in(value),
        "not in": lambda step: not step.is_in(value),
        "below": lambda step: step.context.number < value,
        "fuel": lambda step: step.context.fuel > value,
        "event": lambda step: event_name(step) == value,
    }[kind]


def add_action(owner, action, names):
    """The owner is a transition, or the package itself for an entry or exit action. Both have the same functions."""
    kind, value = action
    if kind == "raise":
        return owner.raise_event(lambda step: EVENTS[value]())
    if kind == "mix":
        return owner.assign(lambda step: {"number": mix(step.context.number, value)})
    if kind == "refuel":
        return owner.assign(lambda step: {"fuel": value})
    if kind == "burn":
        return owner.assign(lambda step: {"fuel": step.context.fuel - value})

    def log(step):
        active = [name for name in names if step.is_in(name)]
        return Logged(text=value, number=step.context.number, event=event_name(step), active=active)

    return owner.emit(log)


def event_name(step):
    return None if step.event is None else type(step.event).__name__
