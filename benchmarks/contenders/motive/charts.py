import motive_django as motive
from benchmarks.jobs import mark
from motive_django import on


class Flip(motive.Command): ...


class Pay(motive.Command): ...


class Flipped(motive.Intent):
    number: int


class Count(motive.Context):
    count: int = 0


class Form(Count):
    form: dict[str, str] = {}


class Purchase(Form):
    receipt: str | None = None


def count(step):
    return {"count": step.context.count + 1}


def flipped(step):
    return Flipped(number=step.context.count)


def flip(target: str):
    return on(Flip, target).assign(count)


@motive.effect()
def charge(call):
    return f"receipt-{call.key}"


@motive.handler(Flipped)
def handle(intent, delivery):
    mark(intent.number)


class Counter(motive.Chart[Form]):
    name = "counter"
    version = 1

    class Even(motive.State):
        editable = ["count", "form"]
        transitions = [flip("Odd").emit(flipped)]

    class Odd(motive.State):
        transitions = [flip("Even").emit(flipped)]


class Checkout(motive.Chart[Purchase]):
    name = "checkout"
    version = 1

    class Review(motive.State):
        editable = ["count", "form"]
        transitions = [
            on(Pay, "Paid").effect(charge).assign(lambda step: count(step) | {"receipt": step.receipt}).emit(flipped)
        ]

    class Paid(motive.Final): ...


class Flat(motive.Chart[Count]):
    name = "flat"
    version = 1

    class Even(motive.State):
        transitions = [flip("Odd")]

    class Odd(motive.State):
        transitions = [flip("Even")]


class Nested(motive.Chart[Count]):
    name = "nested"
    version = 1

    class Both(motive.Parallel):
        class Left(motive.State):
            class LeftInner(motive.State):
                class LeftEven(motive.State):
                    transitions = [flip("LeftOdd")]

                class LeftOdd(motive.State):
                    transitions = [flip("LeftEven")]

        class Right(motive.State):
            class RightInner(motive.State):
                class RightEven(motive.State):
                    transitions = [flip("RightOdd")]

                class RightOdd(motive.State):
                    transitions = [flip("RightEven")]
