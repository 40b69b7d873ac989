"""A host's write that breaks a deferred foreign key ends the same way on both databases."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import Permission

import motive_django as motive
from motive_django import SYSTEM, on, services
from motive_django.models import EffectClaim
from motive_django.services.step import unapplied
from motive_django.testing import drain, travel
from tests.support.refusals import refused

pytestmark = pytest.mark.django_db(transaction=True)


class Link(motive.Command): ...


class Buy(motive.Command): ...


def dangle(step):
    Permission.objects.create(content_type_id=10**6, codename="dangling")


class Dangling(motive.Chart):
    name = "dangling"

    class Open(motive.State):
        transitions = [
            on(Link).in_transaction(dangle),
            on(Buy, "Bought").effect(lambda call: "receipt").in_transaction(dangle),
        ]

    class Bought(motive.Final): ...


def test_a_message_is_retried_and_then_parks_its_instance():
    services.start(Dangling, 1, actor=SYSTEM)
    services.enqueue(Dangling, 1, Link(), actor=SYSTEM)
    statuses = []
    for hours in range(unapplied.ATTEMPTS):
        with travel(timedelta(hours=hours)):
            drain()
            statuses.append(services.status(Dangling, 1, actor=SYSTEM))
    assert statuses == ["recovering"] * (unapplied.ATTEMPTS - 1) + ["parked"]


def test_a_send_keeps_its_receipt_and_then_parks_its_instance():
    services.start(Dangling, 1, actor=SYSTEM)
    with refused("internal-error"):
        services.send(Dangling, 1, Buy(), actor=SYSTEM)
    drain()
    assert (services.status(Dangling, 1, actor=SYSTEM), EffectClaim.objects.get().receipt) == ("parked", '"receipt"')
