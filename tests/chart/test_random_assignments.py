"""In random containers, an action's copy keeps its value and what the action computes is converted exactly once."""

from collections import OrderedDict, deque
from collections.abc import Sequence
from random import Random
from types import SimpleNamespace
from typing import Annotated, NamedTuple

import pytest
from pydantic import AfterValidator, PlainSerializer, create_model, model_validator
from typing_extensions import TypedDict

import motive_django as motive
from motive_django.chart import codec

pytestmark = pytest.mark.once

# The numbers are so few that a computed one often equals one that the event or the context holds.
Shifted = Annotated[int, AfterValidator(lambda number: number + 1), PlainSerializer(lambda number: number - 1)]
NUMBERS = range(3)


# For each container: its type, given the type of its items, and how it is made from two of them.
CONTAINERS = [
    (lambda kind: list[kind], lambda kind, items: items),
    (lambda kind: list[kind] | None, lambda kind, items: items),
    (lambda kind: Sequence[kind], lambda kind, items: items),
    (lambda kind: tuple[kind, ...], lambda kind, items: tuple(items)),
    (lambda kind: tuple[kind, kind], lambda kind, items: tuple(items)),
    (lambda kind: deque[kind], lambda kind, items: deque(items)),
    (lambda kind: dict[str, kind], lambda kind, items: by_name(items)),
    (lambda kind: OrderedDict[str, kind], lambda kind, items: OrderedDict(by_name(items))),
    (lambda kind: TypedDict("Sides", {"left": kind, "right": kind}), lambda kind, items: by_name(items)),
]
# Only events get this one, since older releases of pydantic cannot store it: they ignore the serializers inside it.
NAMED_TUPLE = (lambda kind: NamedTuple("Pair", [("left", kind), ("right", kind)]), lambda kind, items: kind(*items))


def by_name(items):
    return dict(zip(["left", "right"], items, strict=True))


def numbers_in(value):
    if isinstance(value, int):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    return [number for item in items for number in numbers_in(item)]


class Shape:
    """A type of nested containers, whose innermost items are `Shifted`."""

    def __init__(self, random, containers):
        self.kind, self.layers = Shifted, []
        for kind_of, make in random.choices(containers, k=random.randint(0, 2)):
            self.kind = kind_of(self.kind)
            self.layers.append((self.kind, make))
        self.size = 2 ** len(self.layers)

    def filled_with(self, items):
        for kind, make in self.layers:
            items = [make(kind, items[start : start + 2]) for start in range(0, len(items), 2)]
        return items[0]


class ReadsInput(motive.Context):
    @model_validator(mode="before")
    @classmethod
    def leave_as_it_is(cls, data):
        return data


@pytest.mark.parametrize("seed", range(60))
def test_each_number_is_converted_once_wherever_it_came_from(seed):
    random = Random(seed)
    shape, sent_shape = Shape(random, CONTAINERS), Shape(random, [*CONTAINERS, NAMED_TUPLE])
    base = random.choice([motive.Context, motive.Context, ReadsInput])
    default = shape.filled_with([1] * shape.size)
    context = create_model("Held", __base__=base, value=(shape.kind, default), other=(Shifted, 1))
    command = create_model("Change", __base__=motive.Command, value=(sent_shape.kind, ...), plain=(int, ...))
    picks = []

    def pick(holder):
        """The numbers that `picks` names, from a step or from the values that it stands for."""
        offered = {
            "context": numbers_in(holder.context.value),
            "event": numbers_in(holder.event.value),
            "plain": [holder.event.plain],
            "computed": NUMBERS,
        }
        return [offered[source][place % len(offered[source])] for source, place in picks]

    def action(step):
        return {"value": shape.filled_with(pick(step))}

    class Changing(motive.Chart[context]):
        name = "changing"

        class Open(motive.State):
            transitions = [getattr(motive.on(command), random.choice(["assign", "validate"]))(action)]

    snapshot = motive.begin(Changing, {"other": 7}).snapshot
    for _ in range(10):
        sources = random.choices(["context", "event", "plain", "computed"], k=shape.size)
        picks[:] = [(source, random.randrange(12)) for source in sources]
        sent = sent_shape.filled_with(random.choices(NUMBERS, k=sent_shape.size))
        event = command(value=sent, plain=random.choice(NUMBERS))
        given = pick(SimpleNamespace(context=snapshot.context, event=event))
        expected = [n if source in ("context", "event") else n + 1 for source, n in zip(sources, given, strict=True)]
        old_text, old = codec.encode(snapshot.context)
        snapshot = motive.fold(Changing, snapshot._replace(context=old), event).snapshot
        for result in (snapshot.context, codec.encode(snapshot.context, None, (old, old_text))[1]):
            assert (numbers_in(result.value), result.other) == (expected, 8)
            assert set(map(type, numbers_in(result.value))) == {int}
