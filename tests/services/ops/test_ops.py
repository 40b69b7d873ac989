import logging
from datetime import timedelta

import pytest
from django.db import transaction

import motive_django as motive
from motive_django import SYSTEM, Actor, Role, on, services, signals
from motive_django.models import Assignment, DiaryEntry, EffectClaim, Failure, Instance, Message, OutboxIntent
from motive_django.services import ops
from motive_django.stores import failures, sql
from motive_django.testing import Crash, crash_at, drain, seed, travel
from tests.app.charts.operating import Contents, Invoiced, Order, OrderReceipt, Packed, Pay, Review, outside
from tests.support import operating as orders
from tests.support.operating import BY_SYSTEM, failing, staff, status
from tests.support.refusals import refused

ARGUMENTS = {
    "record_receipt": {"receipt": "ch_9"},
    "repair": {"state": "Cart", "context": {}},
    "move": {"tenant": Role("org")},
}


@pytest.fixture(autouse=True)
def fresh_outside():
    outside.charges.clear()
    outside.receipts.clear()


def kinds(ref):
    return list(Failure.objects.filter(ref=ref).order_by("number").values_list("kind", flat=True))


def load(ref):
    return services.load(Order, ref, actor=SYSTEM)


def test_the_audit_trail_knows_every_action():
    assert set(failures.ACTIONS) == set(ops.__all__) - {"stamp"}


@pytest.mark.parametrize("action", failures.ACTIONS)
def test_an_action_needs_its_own_permission_a_reason_and_a_fresh_stamp(alice, action):
    ref = orders.unknown_charge(alice, 1)
    before, more = kinds(ref), ARGUMENTS.get(action, {})
    service, operator = getattr(ops, action), staff("operator", action)
    with refused("forbidden"):
        service(ref, actor=staff("other", *set(failures.ACTIONS) - {action}), reason="Why not.", **more)
    with refused("malformed"):
        service(ref, actor=operator, reason=" ", **more)
    with refused("conflict") as caught:
        service(ref, actor=operator, reason="Why not.", token="stale", **more)
    assert "has changed" in caught.value.detail
    with refused("not-found"):
        service("once:\0", actor=operator, reason="Why not.", **more)
    assert kinds(ref) == before


def test_the_stamp_changes_with_whatever_an_operator_acts_on(alice):
    ref = orders.paid(alice, 1)
    token, stamps = load(ref).token, [ops.stamp(ref)]
    with failing():
        drain()
    stamps.append(ops.stamp(ref))
    ops.pause(ref, token=stamps[-1], **BY_SYSTEM)
    assert len({*stamps, ops.stamp(ref)}) == 3
    ops.resume(ref, token=token, **BY_SYSTEM)


def test_the_scanner_reports_a_claim_that_release_0_1_left_out_of_sight(alice):
    ref = orders.unknown_charge(alice, 1)
    Instance.objects.update(parked=None, claim_due=None)
    Failure.objects.all().delete()
    with travel(timedelta(days=2)):
        drain()
    assert list(failures.waiting(ref).values_list("kind", "target")) == [("claim-open", EffectClaim.objects.get().key)]


def test_a_finished_instance_cannot_be_paused(alice):
    ref = orders.paid(alice, 1)
    orders.finish(ref)
    with refused("conflict"):
        ops.pause(ref, **BY_SYSTEM)
    assert (Instance.objects.get().parked, kinds(ref)) == (None, [])


def test_a_pause_holds_writes_and_messages_and_stays_out_of_the_diary(alice):
    ref, operator = orders.paid(alice, 1), staff("operator", "pause")
    ops.pause(ref, actor=operator, reason="Fraud check.")
    with refused("parked"):
        services.advance(Order, ref, Packed(), actor=SYSTEM)
    assert not orders.finish(ref).done
    assert len(outside.receipts) == 1
    ops.resume(ref, **BY_SYSTEM)
    drain()
    assert [step.event for step in services.history(Order, 1, actor=alice)][2:] == ["Pay", "Packed", "Invoiced"]
    assert Failure.objects.filter(kind="pause", detail="Fraud check.", actor=Actor.of(operator).key).exists()


def test_a_recorded_receipt_commits_the_step_without_a_second_charge(alice):
    ref = orders.unknown_charge(alice, 1)
    with refused("malformed"):
        ops.record_receipt(ref, "", **BY_SYSTEM)
    ops.record_receipt(ref, "ch_9", **BY_SYSTEM)
    assert (orders.finish(ref).context.receipt, len(outside.charges), status(ref)) == ("ch_9", 1, "running")


def test_the_scanner_commits_a_recorded_receipt_that_had_to_wait(alice):
    ref = orders.unknown_charge(alice, 1)
    ops.pause(ref, **BY_SYSTEM)
    ops.record_receipt(ref, "ch_9", **BY_SYSTEM)
    ops.resume(ref, **BY_SYSTEM)
    drain()
    assert load(ref).context.receipt == "ch_9"


def test_a_released_claim_gives_the_next_send_a_new_key(alice):
    ops.release_claim(orders.unknown_charge(alice, 1), **BY_SYSTEM)
    services.send(Order, 1, Pay(), actor=alice)
    assert len(set(outside.charges)) == 2


def test_a_claim_whose_effect_may_be_running_cannot_be_released(alice):
    ref = orders.at_payment(alice, 1)
    with crash_at("after_claim"), pytest.raises(Crash):
        services.send(Order, 1, Pay(), actor=alice)
    with travel(timedelta(minutes=14)), refused("effect-in-progress"):
        drain()
        ops.release_claim(ref, **BY_SYSTEM)
    with travel(timedelta(minutes=15)):
        ops.release_claim(ref, **BY_SYSTEM)
    assert not EffectClaim.objects.exists()


def test_a_claim_left_open_by_a_resume_is_settled_and_not_acknowledged_away(alice):
    ref = orders.unknown_charge(alice, 1)
    ops.resume(ref, **BY_SYSTEM)
    with refused("conflict"):
        ops.acknowledge(ref, **BY_SYSTEM)
    ops.release_claim(ref, **BY_SYSTEM)
    assert not Failure.objects.filter(open=True).exists()


def test_a_claim_of_run_once_is_settled_by_its_key(db):
    with refused("delivery-failed"):
        services.run_once("refund 7", lambda: 1 / 0)
    with travel(timedelta(minutes=3)), refused("parked"):
        services.run_once("refund 7", lambda: "again")
    ops.record_receipt("once:refund 7", "re_7", token=ops.stamp("once:refund 7"), **BY_SYSTEM)
    assert services.run_once("refund 7", lambda: "again") == "re_7"
    assert not Failure.objects.filter(open=True).exists()


def test_a_retried_intent_keeps_its_key(alice):
    ref = orders.faulted(alice, 1)
    key = OutboxIntent.objects.get().key
    with refused("conflict"):
        ops.retry(ref, intent="", **BY_SYSTEM)
    ops.retry(ref, intent=key, **BY_SYSTEM)
    drain()
    assert (outside.receipts, status(ref)) == ([key], "running")


def test_skipping_an_ordered_intent_lets_the_next_one_go(db):
    class Twice(motive.Chart):
        name = "twice"

        class Only(motive.State):
            entry = [motive.emit(lambda step: [OrderReceipt(card="first"), OrderReceipt(card="second")])]

    ref = services.start(Twice, actor=SYSTEM).ref
    with failing():
        drain()
    ops.skip(ref, **BY_SYSTEM)
    assert (drain(), Failure.objects.get(kind="skipped").content) == (1, '{"card":"first"}')


def test_an_intent_that_a_worker_holds_cannot_be_skipped(alice):
    ref = orders.paid(alice, 1)
    with crash_at("before_handler"), pytest.raises(Crash):
        drain()
    with refused("conflict"):
        ops.skip(ref, intent=OutboxIntent.objects.get().key, **BY_SYSTEM)


@pytest.mark.parametrize(("action", "state"), [("retry", "Shipped"), ("resume", "Shipped"), ("skip", "Packing")])
def test_a_failing_message_is_retried_or_skipped(alice, action, state):
    ref = orders.poisoned(alice, 1)
    assert status(ref) == "parked"
    getattr(ops, action)(ref, **BY_SYSTEM)
    drain()
    assert (load(ref).state, status(ref)) == (("Invoicing", state), "running")


def test_skip_drops_an_unreadable_message_and_never_a_sound_one(alice):
    ref = orders.paid(alice, 1)
    services.enqueue(Order, ref, Packed(), actor=SYSTEM)
    Message.objects.update(name="Gone")
    drain()
    services.enqueue(Order, ref, Invoiced(), actor=SYSTEM)
    sound = Message.objects.filter(name="Invoiced")
    sound.update(due_at=sql.now() - timedelta(days=1))
    with refused("conflict"):
        ops.skip(ref, **BY_SYSTEM)
    sound.update(due_at=sql.now())
    ops.skip(ref, **BY_SYSTEM)
    drain()
    assert load(ref).state == ("Billed", "Packing")


@pytest.mark.parametrize(
    ("state", "context", "code"),
    [
        ("Baskte", {}, "unknown-state"),
        ("Packing", {}, "unknown-state"),
        ("Cart", {"items": 3}, "invalid-context"),
        ("Cart", {"items": ["\0"]}, "malformed"),
        ("Payment", {"items": []}, "invalid-context"),
    ],
)
def test_a_repair_is_validated_before_it_is_stored(alice, state, context, code):
    ref = orders.quarantined(alice, 1)
    with refused(code):
        ops.repair(ref, state=state, context=context, **BY_SYSTEM)
    assert (Instance.objects.get().state, kinds(ref)) == ("Basket", ["quarantined"])


def test_a_repair_arms_the_new_state_keeps_the_old_content_and_is_no_step(alice):
    ref = orders.quarantined(alice, 1)
    ops.repair(ref, state="Payment", context={"items": ["desk"]}, **BY_SYSTEM)
    assert (status(ref), DiaryEntry.objects.count()) == ("running", 0)
    assert "lamp" in Failure.objects.get(kind="replaced").content
    with travel(timedelta(days=2)):
        drain()
    assert (load(ref).state, load(ref).context.items) == (("Cart",), ["desk"])


@pytest.mark.parametrize("stored", ["Payment", "Basket"])
def test_a_repair_changes_only_the_fields_that_it_names(alice, stored):
    ref = seed(Order, 1, actor=alice, state=stored, context={"items": ["lamp"], "card": "visa"})
    assert ops.repair(ref, state="Payment", **BY_SYSTEM).context == Contents(items=["lamp"], card="visa")
    seed(Order, 1, actor=alice, state=stored, context={"items": 3, "card": "visa", "former": 1})
    with refused("invalid-context"):
        ops.repair(ref, state="Payment", context={"receipt": "r"}, **BY_SYSTEM)
    with refused("malformed"):
        ops.repair(ref, state="Payment", **BY_SYSTEM)
    ops.repair(ref, state="Payment", context={"items": ["desk"]}, **BY_SYSTEM)
    repaired = ops.repair(ref, context={"receipt": "r"}, **BY_SYSTEM)
    assert (repaired.state, repaired.context) == (("Payment",), Contents(items=["desk"], card="visa", receipt="r"))
    assert ops.repair(ref, state="Cart", context=Contents(), **BY_SYSTEM).context == Contents()


def test_a_repair_starts_the_activities_of_the_new_state(db):
    class Busy(motive.Chart):
        name = "busy"

        class Working(motive.State):
            activities = [motive.activity(lambda call: {}, done=Invoiced)]
            transitions = [on(Invoiced, "Over")]

        class Over(motive.Final): ...

    ref = seed(Busy, actor=SYSTEM, state="Gone")
    ops.repair(ref, state="Working", context={}, **BY_SYSTEM)
    drain()
    assert services.load(Busy, ref, actor=SYSTEM).done


def test_a_repair_under_a_claim_parks_the_instance_for_an_operator(alice):
    ref = orders.at_payment(alice, 1)
    with crash_at("after_receipt"), pytest.raises(Crash):
        services.send(Order, 1, Pay(), actor=alice)
    with refused("effect-in-progress"):
        ops.repair(ref, state="Cart", context={}, **BY_SYSTEM)
    seed(Order, 1, actor=alice, state="Basket")
    ops.repair(ref, state="Cart", context={}, **BY_SYSTEM)
    assert (status(ref), Failure.objects.get(open=True).content) == ("parked", '"ch_1"')
    ops.release_claim(ref, **BY_SYSTEM)
    assert status(ref) == "running"


def test_purge_takes_only_what_is_finished_and_leaves_no_personal_data(alice):
    ref = orders.faulted(alice, 1)
    with refused("discard-refused"):
        ops.purge(ref, **BY_SYSTEM)
    assert orders.finish(ref).done
    with refused("discard-refused"):
        ops.purge(ref, **BY_SYSTEM)
    ops.skip(ref, actor=SYSTEM, reason="The owner of card-4242 rang.")
    late = Failure.objects.create(ref=ref, kind="late-receipt", open=True, at=sql.now())
    with refused("discard-refused"):
        ops.purge(ref, **BY_SYSTEM)
    ops.acknowledge(ref, **BY_SYSTEM)
    ops.purge(ref, **BY_SYSTEM)
    assert kinds(late.ref) == ["skip", "acknowledge", "purge"]
    assert "4242" not in str(list(Failure.objects.values("detail", "trace", "content")))
    assert not any(model.objects.exists() for model in (Instance, DiaryEntry, EffectClaim))


def test_erasing_a_person_covers_what_they_own_and_their_trail_elsewhere(alice, bob):
    class Comment(motive.Command):
        text: str

    class Ticket(motive.Chart):
        name, shared = "ticket", True

        class Open(motive.State):
            assignees = lambda step: [alice, bob]
            transitions = [on(Comment).allow(motive.assigned)]

    orders.unknown_charge(alice, 1)
    orders.faulted(alice, 2)
    kept = orders.at_payment(bob, 1)
    services.start(Ticket, 1, actor=SYSTEM)
    services.advance(Ticket, 1, Comment(text="personal"), actor=alice)
    services.enqueue(Ticket, 1, Comment(text="personal"), actor=alice)
    stamp = ops.stamp(alice)
    orders.quarantined(alice, 3)
    services.autosave(Order, 3, actor=alice, state="Cart")
    with refused("conflict"):
        ops.erase(alice, token=stamp, **BY_SYSTEM)
    services.discard(Order, 3, actor=alice)
    with refused("malformed"):
        ops.erase(SYSTEM, **BY_SYSTEM)

    ops.erase(alice, **BY_SYSTEM)

    models = (Instance, DiaryEntry, Message, OutboxIntent, EffectClaim, Failure, Assignment)
    left = str([list(model.objects.values()) for model in models])
    assert f"'{Actor.of(alice).key}'" not in left
    assert "personal" not in left
    assert set(Failure.objects.values_list("kind", "open")) == {
        ("erase", False),
        ("unassigned", True),
        ("abandoned", True),
    }
    assert (load(kept).state, len(services.inbox(bob))) == (("Payment",), 1)


def test_signals_follow_the_commit_and_can_be_chosen_by_chart(transactional_db, alice):
    heard = []

    def listen(signal, chart, **named):
        heard.append((chart, named.get("event") or named["reason"]))

    def broken(**named):
        raise RuntimeError

    every = (signals.step_committed, signals.instance_parked, signals.instance_quarantined)
    for signal in every:
        signal.connect(broken)
        signal.connect(listen, sender=Order)
    try:
        with transaction.atomic():
            ref = services.start(Order, 1, actor=alice, context={"items": ["lamp"]}).ref
            assert not heard
        with transaction.atomic():
            services.advance(Order, 1, Review(), actor=alice)
            transaction.set_rollback(True)
        for _ in range(2):
            ops.pause(ref, **BY_SYSTEM)
        orders.quarantined(alice, 2)
    finally:
        for signal in every:
            signal.disconnect(broken)
            signal.disconnect(listen, sender=Order)
    assert heard == [(Order.name, "start"), (Order.name, "paused"), (Order.name, "snapshot")]


def test_log_records_carry_their_fields_on_one_line(transactional_db, alice, caplog):
    with caplog.at_level(logging.DEBUG, "motive_django"):
        ref = orders.faulted(alice, 1)
        ops.retry(ref, actor=SYSTEM, reason="Mended.\nERROR forged")
    logged = {record.motive["kind"]: record for record in caplog.records if hasattr(record, "motive")}
    levels = {kind: record.levelname for kind, record in logged.items()}
    assert levels == {"step": "DEBUG", "intent-exhausted": "ERROR", "retry": "INFO"}
    assert {(record.motive["chart"], record.motive["ref"]) for record in logged.values()} == {(Order.name, ref)}
    assert "\n" not in logged["retry"].getMessage()
    assert logged["intent-exhausted"].exc_info[1].original.args == ("The mail server refused card-4242.",)


@pytest.mark.django_db
def test_a_payment_is_still_recovered_after_a_pause(alice):
    keys = []

    @motive.effect(idempotent_for=timedelta(days=1))
    def charge(call):
        keys.append(call.key)
        if len(keys) == 1:
            raise TimeoutError
        return "ch_1"

    class Sale(motive.Chart):
        name = "paused-sale"

        class Open(motive.State):
            transitions = [motive.on(Pay, "Paid").effect(charge)]

        class Paid(motive.Final): ...

    ref = services.start(Sale, 1, actor=alice).ref
    with refused("delivery-failed"):
        services.send(Sale, 1, Pay(), actor=alice)
    ops.pause(ref, **BY_SYSTEM), ops.resume(ref, **BY_SYSTEM)
    assert services.load(Sale, 1, actor=alice).hold == "effect-in-progress"
    with travel(timedelta(minutes=5)):
        drain()
    assert services.load(Sale, 1, actor=alice).done and keys == [keys[0]] * 2
    assert not Failure.objects.filter(open=True)


@pytest.mark.django_db
def test_a_pause_does_not_end_the_wait_for_an_unknown_outcome(alice):
    ref = orders.unknown_charge(alice, 1)
    ops.pause(ref, **BY_SYSTEM), ops.resume(ref, **BY_SYSTEM)
    with travel(timedelta(minutes=5)):
        drain()
    assert Instance.objects.get().parked == "effect"
