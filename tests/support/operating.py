"""Orders in each kind of trouble, brought about through the services, and the staff who see to them."""

from contextlib import contextmanager
from datetime import timedelta

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Permission

from motive_django import SYSTEM, Ref, services
from motive_django.testing import drain, seed, travel
from tests.app.charts.operating import Invoiced, Order, Packed, Pay, Review, outside
from tests.support.refusals import refused

BY_SYSTEM = {"actor": SYSTEM, "reason": "Asked for by support."}
VIEWS = ("view_instance", "view_outboxintent", "view_effectclaim", "view_failure")


def staff(name, *actions):
    user = get_user_model().objects.create_user(name, password=name, is_staff=True)
    names = [*VIEWS, *(f"{action}_instance" for action in actions)]
    user.user_permissions.set(Permission.objects.filter(content_type__app_label="motive_django", codename__in=names))
    return user


@contextmanager
def failing(error="The gateway timed out on card-4242."):
    outside.error = error
    try:
        yield
    finally:
        outside.error = None


def at_payment(owner, id, item="lamp"):
    services.start(Order, id, actor=owner, context={"items": [item]})
    return Ref(services.advance(Order, id, Review(), actor=owner).ref)


def paid(owner, id):
    ref = at_payment(owner, id)
    services.send(Order, id, Pay(), actor=owner)
    return ref


def finish(ref):
    """Take a paid order to its end, and give its last snapshot."""
    for event in (Packed(), Invoiced()):
        services.enqueue(Order, ref, event, actor=SYSTEM)
    drain()
    return services.load(Order, ref, actor=SYSTEM)


def unknown_charge(owner, id):
    ref = at_payment(owner, id)
    with failing(), refused("delivery-failed"):
        services.send(Order, id, Pay(), actor=owner)
    with travel(timedelta(minutes=3)):
        drain()
    return ref


def faulted(owner, id, error="The mail server refused card-4242."):
    ref = paid(owner, id)
    with failing(error):
        drain()
    return ref


def poisoned(owner, id):
    ref = paid(owner, id)
    drain()
    services.enqueue(Order, ref, Packed(note="for card-4242"), actor=SYSTEM)
    with failing():
        for hours in range(5):
            with travel(timedelta(hours=hours)):
                drain()
    return ref


def quarantined(owner, id):
    ref = seed(Order, id, actor=owner, state="Basket", context={"items": ["lamp"], "card": "card-4242"})
    assert status(ref) == "quarantined"
    return ref


def status(ref):
    return services.status(Order, ref, actor=SYSTEM)
