"""One chart, bound to models with each kind of key."""

import motive_django as motive
from motive_django import on


class Dispatch(motive.Command): ...


class Recall(motive.Command): ...


class Scan(motive.Command): ...


class Arrive(motive.Command): ...


class Scans(motive.Context):
    count: int = 0


class Journey(motive.Chart[Scans]):
    transitions = [on(Scan).assign(lambda step: {"count": step.context.count + 1})]

    class Open(motive.State):
        transitions = [on(Dispatch, "Sent")]

    class Sent(motive.State):
        transitions = [on(Recall, "Open"), on(Arrive, "Arrived")]

    class Arrived(motive.Final): ...


class ParcelJourney(Journey):
    name = "parcel"
    subject = motive.Subject("app.Parcel", state_field="status")


class UuidJourney(Journey):
    name = "uuid-parcel"
    subject = motive.Subject("app.UuidParcel", state_field="status")


class TextJourney(Journey):
    name = "text-parcel"
    subject = motive.Subject("app.TextParcel", state_field="status")
