"""A subject's column that is changed without the chart, and who may start a row's instance."""

from contextlib import suppress
from datetime import timedelta

import pytest
from django.contrib.auth.models import Permission
from django.core.management import call_command

import motive_django as motive
from motive_django import SYSTEM, after, on, services
from motive_django.models import EffectClaim, Instance
from motive_django.services import ops
from motive_django.testing import Crash, crash_at, drain, travel
from tests.app.charts.drafts import DAY, Bank, Next, Pay
from tests.app.models import Parcel
from tests.support.refusals import refused

pytestmark = pytest.mark.django_db

VALUES = {"Open": "open", "Paid": "paid", "Cancelled": "cancelled"}
OPERATOR = {"actor": SYSTEM, "reason": "Asked the shop."}


def selling(bank, values=VALUES, state_field="status", **options):
    class Sale(motive.Chart):
        name = "column-sale"
        subject = motive.Subject("app.Parcel", state_field=state_field, values=values)

        class Open(motive.State):
            transitions = [
                on(Pay, "Paid").effect(motive.effect(idempotent_for=DAY)(bank)),
                on(Next),
                after(DAY, "Paid"),
            ]

        class Paid(motive.State): ...

        class Cancelled(motive.Final): ...

    return type("Selling", (Sale,), options)


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture
def sale(bank):
    chart = selling(bank)
    return chart, motive.Ref(services.start(chart, Parcel.objects.create(status="open").pk, actor=SYSTEM).ref)


def cancel():
    Parcel.objects.update(status="cancelled")


def outlook():
    head = Instance.objects.get()
    return head.state, head.parked, Parcel.objects.get().status


@pytest.mark.parametrize("stored_by_0_1", [False, True])
@pytest.mark.parametrize("write", ["send", "advance", "timer"])
def test_the_next_write_parks_the_instance_and_runs_no_effect(sale, bank, write, stored_by_0_1):
    if stored_by_0_1:
        Instance.objects.update(subject_value=None)
    cancel()
    if write == "timer":
        with travel(2 * DAY):
            drain()
    else:
        with refused("parked"):
            getattr(services, write)(*sale, Pay() if write == "send" else Next(), actor=SYSTEM)
    assert (outlook(), bank.calls) == (("Open", "subject", "cancelled"), [])


def test_the_scanner_does_not_run_an_effect_for_a_row_that_was_changed(sale, bank):
    with crash_at("after_claim"), pytest.raises(Crash):
        services.send(*sale, Pay(), actor=SYSTEM)
    cancel()
    with travel(timedelta(minutes=3)):
        drain()
    assert (outlook(), bank.calls) == (("Open", "subject", "cancelled"), [])


def test_a_change_during_the_effect_keeps_both_the_column_and_the_receipt(sale, bank):
    bank.outcomes.append(lambda call: cancel() or "receipt")
    with refused("parked"):
        services.send(*sale, Pay(), actor=SYSTEM)
    assert (outlook(), EffectClaim.objects.get().receipt) == (("Open", "subject", "cancelled"), '"receipt"')
    ops.resume(sale[1], **OPERATOR)
    drain()
    assert (outlook(), len(bank.calls)) == (("Paid", None, "paid"), 1)


def test_storing_an_upgrade_does_not_overwrite_the_column(sale, bank):
    cancel()
    services.instances(selling(bank, version=2, upgrades={1: lambda *stored: stored}), actor=SYSTEM)
    call_command("motive_upgrade", verbosity=0)
    assert outlook() == ("Open", "subject", "cancelled")


@pytest.mark.parametrize(
    ("action", "expected"), [("resume", ("Open", None, "open")), ("repair", ("Cancelled", None, "cancelled"))]
)
def test_resume_writes_the_charts_value_back_and_repair_follows_the_column(sale, action, expected):
    cancel()
    with refused("parked"):
        services.advance(*sale, Next(), actor=SYSTEM)
    getattr(ops, action)(sale[1], **OPERATOR)
    assert outlook() == expected


@pytest.mark.parametrize("stored_by_0_1", [False, True])
@pytest.mark.parametrize("rows_migrated", [False, True])
def test_a_deploy_that_changes_the_mapping_raises_no_alarm(sale, bank, rows_migrated, stored_by_0_1):
    if stored_by_0_1:
        Instance.objects.update(subject_value=None)
    if rows_migrated:
        Parcel.objects.update(status="new")
    services.advance(selling(bank, VALUES | {"Open": "new"}), sale[1], Next(), actor=SYSTEM)
    assert outlook() == ("Open", None, "new")


@pytest.mark.parametrize(("status", "expected"), [("new", (None, "open")), ("cancelled", ("subject", "cancelled"))])
def test_a_deploy_that_adds_the_state_field_objects_only_to_the_value_of_another_state(bank, status, expected):
    row = Parcel.objects.create(status=status)
    services.start(selling(bank, values=None, state_field=None), row.pk, actor=SYSTEM)
    with suppress(motive.Refused):
        services.advance(selling(bank), row.pk, Next(), actor=SYSTEM)
    assert outlook() == ("Open", *expected)


def test_an_instance_with_a_subject_can_move_to_another_tenant(bank):
    chart = selling(bank, tenanted=True, title=lambda step: step.subject.note)
    row = Parcel.objects.create(status="open", note="Lamps")
    ref = services.start(chart, row.pk, actor=SYSTEM, tenant=motive.Role("north")).ref
    ops.move(ref, tenant=motive.Role("south"), **OPERATOR)
    assert Instance.objects.values_list("tenant", "title").get() == ("south", "Lamps")


def test_a_rule_that_does_not_see_the_row_admits_only_those_who_may_change_the_model(bank, alice, bob):
    chart, row = selling(bank, can_start=lambda actor: True), Parcel.objects.create()
    for actor in (alice, motive.Actor("visitor")):
        with refused("forbidden"):
            services.start(chart, row.pk, actor=actor)
    bob.user_permissions.add(Permission.objects.get(codename="change_parcel"))
    assert services.start(chart, row.pk, actor=bob).owner.user == bob


def test_a_rule_that_names_the_row_is_given_it(bank, alice, bob):
    chart = selling(bank, can_start=lambda actor, row: row.note == actor.key)
    row = Parcel.objects.create(note=motive.Actor.of(alice).key)
    for id in (row.pk, row.pk + 1):
        with refused("forbidden"):
            services.start(chart, id, actor=bob)
    assert services.start(chart, row.pk, actor=alice).owner.user == alice
