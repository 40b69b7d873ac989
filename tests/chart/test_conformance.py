"""The outside corpus of statechart cases, run through the public API."""

import json
import os
from pathlib import Path

import pytest

import motive_django as motive

CORPUS = Path(__file__).resolve().parents[3] / "shared" / "statecharts"
CASES = [json.loads(line) for path in sorted(CORPUS.glob("*.jsonl")) for line in path.read_text().splitlines()]
BASES = {"parallel": motive.Parallel, "final": motive.Final, "history": motive.History}


class Logged(motive.Intent):
    text: str


class Events(dict):
    def __missing__(self, name):
        self[name] = type("Named", (motive.Event,), {"name": name, "__module__": __name__})
        return self[name]


def action(spec, events):
    if "log" in spec:
        return "emit", lambda step: Logged(text=spec["log"])
    return "raise_event", lambda step: events[spec["raise"]]()


def transition(spec, events):
    event, targets, internal = spec.get("event"), spec.get("targets", []), spec.get("internal", False)
    if event is None:
        built = motive.always(*targets, internal=internal)
    elif event.startswith("done.state."):
        built = motive.done(event.removeprefix("done.state."), *targets, internal=internal)
    else:
        built = motive.on(events[event], *targets, internal=internal)
    if "in" in spec:
        built = built.when(lambda step: step.is_in(spec["in"]))
    for kind, fn in (action(each, events) for each in spec.get("actions", [])):
        built = getattr(built, kind)(fn)
    return built


def state(node, events, base=None):
    body = {child["id"]: state(child, events) for child in node.get("children", [])}
    for side in ("entry", "exit"):
        actions = (action(each, events) for each in node.get(side, []))
        body[side] = [getattr(motive, kind)(fn) for kind, fn in actions]
    body["transitions"] = [transition(each, events) for each in node.get("transitions", [])]
    body |= {key: node[key] for key in ("initial", "deep") if key in node}
    body |= {"name": "case"} if base else {}
    return type(node["id"], (base or BASES.get(node["type"], motive.State),), body)


def expect(snapshot, intents, wanted):
    assert list(snapshot.state) == wanted["states"]
    if wanted.get("log", []) is not None:
        assert [intent.text for intent in intents] == wanted.get("log", [])


def test_the_corpus_is_whole():
    # The corpus is no part of the repository, so GitHub's runners do not have it.
    if not CASES and (not os.environ.get("CI") or os.environ.get("GITHUB_ACTIONS")):
        pytest.skip("the statechart corpus is not beside this checkout")
    assert len(CASES) == 243


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_case(case):
    events = Events()
    chart = state(case["chart"], events, motive.Chart)
    snapshot, intents = motive.begin(chart)
    expect(snapshot, intents, case["initial"])
    for step in case.get("steps", []):
        try:
            snapshot, intents = motive.fold(chart, snapshot, events[step["event"]]())
        except motive.Refused as refusal:
            assert refusal.code in ("no-transition", "guard-failed")
            intents = []
        expect(snapshot, intents, step)
