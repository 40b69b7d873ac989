"""A purchase that causes every kind of queued work, and then finishes by itself."""

from datetime import timedelta

from opentelemetry import trace
from rest_framework.routers import SimpleRouter

import motive_django as motive
from motive_django import after, on
from motive_django.api import ChartViewSet


class Buy(motive.Command): ...


class Checked(motive.Event): ...


class Declined(motive.Event): ...


class Ready(motive.Event): ...


class Wrapped(motive.Event): ...


class AllWrapped(motive.Event): ...


class ThankBuyer(motive.Intent): ...


class RingBell(motive.Intent): ...


def own_span(name, **attributes):
    trace.get_tracer("shop").start_span(name, attributes=attributes).end()


@motive.handler(ThankBuyer)
def thank(intent, delivery):
    own_span("mail", request_id=str(delivery.request_id))


@motive.handler(RingBell)
async def ring_bell(intent, delivery):
    own_span("bell", request_id=str(delivery.request_id))


def check_stock(call):
    own_span("stock")


@motive.effect
def charge(call):
    own_span("bank")
    return "ch_1"


@motive.effect
async def tip(call):
    own_span("tip jar")
    raise motive.EffectDeclined("No tips.")


class Gift(motive.Chart):
    name = "gift"

    class Wrapping(motive.State):
        transitions = [after(timedelta(0), "Done").tell(lambda step: step.parent, lambda step: Ready())]

    class Done(motive.Final): ...


class Purchase(motive.Chart):
    name = "purchase"

    class Open(motive.State):
        transitions = [on(Buy, "Checking").effect(charge).emit(lambda step: [ThankBuyer(), RingBell()])]

    class Checking(motive.State):
        activities = [motive.activity(check_stock, done=Checked)]
        transitions = [on(Checked, "Tipping")]

    class Tipping(motive.State):
        transitions = [
            after(timedelta(milliseconds=50), "Packing").effect(tip, failed=Declined),
            on(Declined, "Cooling"),
        ]

    class Cooling(motive.State):
        transitions = [after(timedelta(milliseconds=50), "Packing")]

    class Packing(motive.State):
        children = [
            motive.spawn(
                Gift, each=lambda step: {"a": {}}, done=lambda key, child: Wrapped(), all_done=AllWrapped, cancel=None
            )
        ]
        transitions = [on(Ready), on(Wrapped), on(AllWrapped, "Sent")]

    class Sent(motive.Final): ...


router = SimpleRouter()
router.register("purchases", ChartViewSet.for_chart(Purchase), basename="purchase")
urlpatterns = router.urls
