"""Each mistake in a chart is named, with its chart, its state and the likely fix."""

# ruff: noqa: C408  (dict(...) reads as the class body that it stands for)

from datetime import timedelta
from decimal import Decimal

import pytest
from asgiref.sync import sync_to_async
from pydantic import Field, create_model

import motive_django as motive
from motive_django import Final, History, Parallel, State, after, always, done, on

pytestmark = pytest.mark.once


class Go(motive.Command): ...


class Pay(motive.Command): ...


class Told(motive.Event):
    reason: str
    number: int


class Ended(motive.Event): ...


class Note(motive.Intent): ...


class Basket(motive.Context):
    items: list[str] = []
    secret: str = ""


def state(*transitions, base=State, **body):
    return type("Some", (base,), {"transitions": list(transitions), **body})


def chart(context=Basket, **body):
    class Base(motive.Chart[context]): ...

    return type("Shop", (Base,), {"name": "shop", **body})


def charge(call):
    return "receipt"


async def later(step): ...


def steps(intent, delivery): ...


def never(argument):
    yield False


def model(**fields):
    body = {name: default for name, (_, default) in fields.items() if default is not ...}
    body |= {"__annotations__": {name: kind for name, (kind, _) in fields.items()}, "__module__": __name__}
    return type("Odd", (motive.Context,), body)


class Kid(motive.Chart):
    name = "kid"

    class Playing(State):
        transitions = [on(Go), on(Told)]


def kids(chart=Kid, **options):
    return [motive.spawn(chart, **{"each": lambda step: {}, "cancel": None} | options)]


PAID = state(committed=True)
PAYING = on(Pay, "Paid").effect(charge)
OTHER_GO = type("Other", (motive.Command,), {"name": "Go", "__module__": __name__})
MISTAKES = {
    "Shop.A: <lambda> must take (step)": dict(A=state(on(Go).when(lambda context, event: True))),
    "Shop.A: steps must take (step)": dict(A=state(after(steps))),
    "Shop.A: <lambda> must take (context)": dict(A=state(invariants=[lambda: None])),
    "Shop.A: <lambda> must take (call)": dict(A=state(on(Pay).effect(lambda: "receipt"))),
    "Shop.A: steps must take (call)": dict(A=state(on(Pay).effect(motive.effect(reconcile=steps)(charge)))),
    "Shop.B: <lambda> must take (call)": dict(B=state(activities=[motive.activity(lambda: None)])),
    "Shop: `can_start`: <lambda> must take (actor)": dict(A=state(), can_start=lambda self, actor: True),
    "Shop.A: it has assignees, but none of its commands has .allow, so only the owner and editors can fire Go": dict(
        shared=True, A=state(on(Go), assignees=lambda step: None)
    ),
    "Shop.A.Inner: it has assignees, but none": dict(
        shared=True, A=state(on(Go), Inner=state(assignees=lambda step: None))
    ),
    "Shop.A: it has assignees, but none": dict(
        shared=True,
        A=state(assignees=lambda step: None, Inner=state(on(Pay))),
        B=state(on(Go).allow(motive.assigned)),
    ),
    "Shop: `upgrades`: charge must take (state, context)": dict(A=state(), version=2, upgrades={1: charge}),
    "Shop.A: Expected a function, not a class. Write lambda step: Note(...)": dict(A=state(on(Go).emit(Note))),
    "not Go(). Name the class, with no quotes or parentheses": dict(A=state(on(Go()))),
    'Shop.A: "Bare" is a plain class': dict(A=state(on(Go, "Bare")), Bare=type("Bare", (), {})),
    "not a field. Give the chart a context": dict(context=motive.Context, A=state(editable=["items"])),
    'Shop.A: no state named "Reveiw". Did you mean "Review"?': dict(A=state(on(Go, "Reveiw")), Review=state()),
    'Shop.A: a state is named by text: write "Some"': dict(A=state(on(Go, state()))),
    'Shop.B.A: the name "A" is also that of Shop.A. Rename': dict(A=state(), B=state(A=state())),
    "Shop.A: A and B cannot be active together. Name one": dict(A=state(on(Go, "A", "B")), B=state()),
    "Shop.A: A and X cannot be active together": dict(A=state(on(Go, "A", "X"), X=state())),
    'Shop.A: `editable` names "itmes", which is not a field. Did you mean "items"?': dict(A=state(editable=["itmes"])),
    "Shop.A: `editable` must be a list": dict(A=state(editable="items")),
    "Shop: `hidden` must be a list": dict(A=state(), hidden=None),
    'Shop: `hidden` names "secrets"': dict(A=state(), hidden=["secrets"]),
    'Shop.A: "secret" is hidden, so it cannot be editable': dict(A=state(editable=["secret"]), hidden=["secret"]),
    "Shop: give each field of Odd a valid default: {'a'": dict(A=state(), context=model(a=(int, ...))),
    "Shop: give each field of Odd a valid default: {'b'": dict(A=state(), context=model(b=(int, Field(0, gt=0)))),
    "Shop: give each field of Odd a valid default: {'c'": dict(A=state(), context=model(c=(Decimal, None))),
    "Shop: derive dict from motive.Context": dict(A=state(), context=dict),
    "Shop.A: nobody waits for this effect, so name the event": dict(A=state(on(Told).effect(charge))),
    "Shop.B: always(...) takes no effect. Use after(timedelta(0), ...)": dict(B=state(always().effect(charge))),
    "Shop.C: nobody waits for this effect": dict(C=state(after(timedelta(1)).effect(charge))),
    "Shop.A: only on(Command) takes an allow rule": dict(A=state(on(Told).allow(bool))),
    "Shop.A: a transition takes one effect": dict(A=state(on(Pay).effect(charge).effect(charge))),
    "Shop.P.L: Pay would run an effect here and in Shop.P.R at once": dict(
        P=state(base=Parallel, L=state(on(Pay).effect(charge)), R=state(on(Pay).effect(charge)))
    ),
    "Shop.P: Pay would run an effect here and in Shop.P.L at once": dict(
        P=state(on(Pay).effect(charge), base=Parallel, L=state(on(Pay).effect(charge)), R=state())
    ),
    "Shop.A: Go reaches the committed state Paid without an effect": dict(A=state(PAYING, on(Go, "Paid")), Paid=PAID),
    "Shop.B: Go reaches the committed state Paid": dict(
        B=state(PAYING, on(Go, "Via")), Via=state(always("Paid")), Paid=PAID
    ),
    "Shop.C: Go reaches the committed state Paid": dict(
        C=state(PAYING, on(Go, "H")), Up=state(First=state(), Paid=PAID, H=state(base=History))
    ),
    "Shop.D.X: Go reaches the committed state Paid": dict(
        D=state(PAYING, done("D", "Paid"), X=state(on(Go, "End")), End=state(base=Final)), Paid=PAID
    ),
    'Shop.A: two events are stored as "Go"': dict(A=state(on(Go), on(OTHER_GO))),
    "Shop.A: expected a subclass of motive.Event": dict(A=state(on(Go()))),
    "Shop.A: `transitions` must be a list": dict(A=state(transitions=on(Go))),
    "Shop.A: `entry` must be a list of assign": dict(A=state(entry=[charge])),
    "Shop.A: Expected a function, not {}": dict(A=state(on(Go).assign({}))),
    "Shop.A: later is async": dict(A=state(on(Go).allow(later))),
    "Shop.A: charge is async": dict(A=state(on(Go).when(sync_to_async(charge)))),
    "Shop: `can_view`: later is async": dict(A=state(), shared=True, can_view=later),
    'Shop.A: there is no option "transitons". Did you mean "transitions"?': dict(A=state(transitons=[])),
    'Shop.A: "ttl" is an option of the chart': dict(A=state(ttl=timedelta(1))),
    'Shop: "B" is a plain class': dict(A=state(), B=state(base=object)),
    "Shop: it has no states": {},
    'Shop: it needs a stable name of up to 100 characters, such as name = "shop"': dict(A=state(), name=""),
    "Shop: `version` must be a whole number": dict(A=state(), version="2"),
    "Shop: `upgrades` must map versions to functions": dict(A=state(), version=2, upgrades=[charge]),
    "Shop: the upgrades stop short of version 3. Add upgrades[2]": dict(A=state(), version=3, upgrades={1: charge}),
    "Shop: upgrades[1] must upgrade from a version below 1": dict(A=state(), upgrades={1: charge}),
    "Shop: `ttl` must be": dict(A=state(), ttl=30),
    "Shop: `step_retention` must be": dict(A=state(), step_retention=-1),
    "Shop: `subject` must be": dict(A=state(), subject="shop.Order"),
    "Set shared = True": dict(A=state(assignees=charge)),
    "Shop.A: `initial` must name a state inside Shop.A": dict(A=state(X=state(), initial="B"), B=state()),
    "Shop.P: only a compound or a history state takes `initial`": dict(P=state(base=Parallel, X=state(), initial="X")),
    "Shop.P: it needs child states": dict(P=state(base=Parallel)),
    "Shop.P.F: a final state cannot be a region": dict(P=state(base=Parallel, X=state(), F=state(base=Final))),
    "Shop.F: a final state has no states inside it": dict(F=state(base=Final, X=state())),
    "Shop.F: a final state has no transitions": dict(F=state(on(Go, "F"), base=Final)),
    "Shop.H: a history state is never active": dict(A=state(), H=state(on(Go, "A"), base=History)),
    'Shop.A: "A" never completes': dict(A=state(done("A"))),
    "Shop.A: after(...) takes a timedelta or a function, not 30": dict(A=state(after(30))),
    'needs a default for "number"': dict(A=state(activities=[motive.activity(charge, failed=Told)])),
    'Shop.A: the `failed` event needs a default for "number"': dict(A=state(on(Go).effect(charge, failed=Told))),
    "Shop.A: `failed` names Ended, which no transition takes": dict(A=state(on(Go).effect(charge, failed=Ended))),
    "Shop.A: `defer` names Ended, which no transition takes. Add on(Ended)": dict(A=state(defer=[Ended])),
    "Shop.A: `defer` must be a list": dict(A=state(defer=Ended)),
    "Shop.B: expected a subclass of motive.Event": dict(B=state(defer=["Ended"])),
    "Shop.A: `all_done` names Ended, which no transition takes": dict(A=state(children=kids(all_done=Ended))),
    'Shop.A: the `all_done` event needs a default for "reason"': dict(A=state(children=kids(all_done=Told))),
    'Shop.A: the `cancel` event needs a default for "reason"': dict(A=state(children=kids(cancel=Told))),
    "Shop.A: `cancel` must be the class of an event for the child, or None": dict(A=state(children=kids(cancel=Go()))),
    "Shop.A: `cancel` names Pay, on which Kid has no transition": dict(A=state(children=kids(cancel=Pay))),
    "Shop.A: `done`: charge must take (key, child)": dict(A=state(children=kids(done=charge))),
    "Shop.B: steps must take (step)": dict(B=state(children=kids(each=steps))),
    "Shop.C: steps must take (step)": dict(C=state(on(Go).tell(steps, charge))),
    "Shop.D: Expected a function, not None": dict(D=state(on(Go).tell(None, charge))),
    "Shop.A: `children` must be a list of spawn(...)": dict(A=state(children=[Kid])),
    "Shop.A: spawn(...) takes a chart that has a name, or that name": dict(A=state(children=kids(Basket))),
    'Shop.A: it spawns "kid" twice': dict(A=state(children=kids() + kids("kid"))),
    "Shop.F: the instance ends here, so it would start no children": dict(F=state(base=Final, children=kids())),
    "Shop.A: `since` must be the version that adds the timer": dict(A=state(after(timedelta(1), since=2))),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(motive.ChartError) as caught:
        motive.begin(chart(**MISTAKES[message]))
    assert message in str(caught.value)


def test_spawn_needs_cancel_to_be_written():
    with pytest.raises(TypeError, match="cancel"):
        motive.spawn(Kid, each=charge)


def test_a_state_written_twice_is_not_silently_replaced():
    class Shop(motive.Chart):
        name = "shop"

        class Cart(State): ...

        class Cart(State): ...  # noqa: F811

    with pytest.raises(motive.ChartError, match='Shop: the state "Cart" is written twice'):
        motive.begin(Shop)


def test_a_state_that_hides_an_event_is_named():
    class Shop(motive.Chart):
        name = "shop"

        class Go(State): ...

        transitions = [on(Go, "Go")]

    with pytest.raises(motive.ChartError, match='Shop: the state "Go" hides the event'):
        motive.begin(Shop)


@pytest.mark.parametrize(
    "body",
    [
        dict(A=state(on(Go, "Paid")), Paid=PAID),
        dict(A=state(PAYING, on(Told, "Paid")), Paid=PAID),
        dict(
            A=state(on(Go, "Up")),
            Up=state(after(timedelta(1), "Paid").effect(charge, failed=Ended), on(Ended), committed=True),
            Paid=PAID,
        ),
        dict(A=state(PAYING), Paid=state(on(Go, "Sent"), committed=True), Sent=state(committed=True)),
        dict(A=state(PAYING, on(Go, "B")), B=state(PAYING), Paid=PAID),
        dict(A=state(base=Parallel, L=state(on(Pay).effect(charge)), R=state(on(Go).effect(charge)))),
    ],
)
def test_what_bypasses_no_effect_is_no_mistake(body):
    assert motive.begin(chart(**body)).snapshot.position == 1


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: motive.handler(charge), "@handler takes a subclass of motive.Intent"),
        (lambda: motive.handler(Note)(charge), r"charge must take \(intent, delivery\)"),
        (lambda: motive.handler(Note)(later), r"later must take \(intent, delivery\)"),
        (lambda: motive.handler(Note)(never), "never is a generator"),
        (lambda: motive.handler(Note, attempts=0)(charge), "attempts must be a whole number from 1"),
        (lambda: motive.handler(Note, timeout=30)(charge), "timeout must be a positive timedelta"),
        (lambda: motive.handler(Note, queue=["mail"])(charge), "queue must be a queue's name"),
        (lambda: motive.activity(charge, attempts=0), "attempts must be"),
        (lambda: motive.effect(idempotent_for=timedelta(0))(charge), "idempotent_for must be a positive"),
        (lambda: motive.effect(lease=60)(charge), "lease must be a positive"),
    ],
)
def test_a_wrong_option_of_outside_work_is_named_at_once(declare, message):
    with pytest.raises(motive.ChartError, match=message):
        declare()


@pytest.mark.parametrize("kind", [motive.Ref | None, list[motive.Ref] | None, dict[str, motive.Ref] | None], ids=str)
def test_a_person_cannot_choose_the_ref_that_an_event_is_told_to(kind):
    context = model(booking=(kind, None))
    link = create_model("Link", __base__=motive.Command, booking=(kind, None))
    linked = create_model("Linked", __base__=motive.Event, booking=(kind, None))
    for open_to_people in (state(editable=["booking"]), state(on(link))):
        with pytest.raises(motive.ChartError, match=r"\.booking lets a person choose a motive\.Ref"):
            motive.begin(chart(context, A=open_to_people))
    assert motive.begin(chart(context, A=state(on(linked)))).snapshot.state == ("A",)


@pytest.mark.parametrize(
    "body",
    [
        lambda: dict(A=state(on(Go).when(never))),
        lambda: dict(A=state(on(Go).allow(never))),
        lambda: dict(A=state(on(Go).in_transaction(never))),
        lambda: dict(A=state(on(Go).effect(never))),
        lambda: dict(A=state(), shared=True, can_view=never),
        lambda: dict(A=state(), shared=True, can_start=never),
    ],
)
def test_a_generator_cannot_pass_as_a_rule_or_be_taken_to_have_run(body):
    with pytest.raises(motive.ChartError, match="never is a generator"):
        motive.begin(chart(**body()))


def test_a_function_that_gives_several_things_may_be_a_generator():
    def notes(step):
        yield Note()

    def people(step):
        yield motive.Actor("clerk")

    begun = motive.begin(chart(A=state(entry=[motive.emit(notes)], assignees=people), shared=True, viewers=people))
    assert begun.intents == [Note()]
