"""A database with an instance in every status and pending work of every kind, and the way to its end."""

import json
from contextlib import suppress
from datetime import datetime, timedelta
from io import StringIO
from unittest.mock import patch

import pytest
from django.core.management import call_command

from motive_django import SYSTEM, Actor, Ref, Refused, services
from motive_django.chart.definition import handlers
from motive_django.models import EffectClaim, Instance, Message, OutboxIntent, StoredFile
from motive_django.services import ops
from motive_django.services.workers import inline
from motive_django.stores import sql
from motive_django.testing import Crash, crash_at, drain, seed, travel
from tests.app.charts import release_0_1 as charts
from tests.app.charts.release_0_1 import Note, Pay, SampleApproval, SampleOrder, Submit, Wire

BUYER = Actor("buyer")
OPERATOR = {"actor": SYSTEM, "reason": "For the sample."}
TEXT = 'Grüße, 世界 \U0001f600 "quoted" \\ \n\u2028 1e3'
STATUSES = {
    "recovering": "recovering",
    "faulted": "faulted",
    "paused": "parked",
    "poisoned": "parked",
    "wired": "parked",
    "unreadable": "quarantined",
    "garbled": "quarantined",
}


def export():
    call_command("motive_export", stdout=(out := StringIO()))
    return out.getvalue()


def load(id):
    return services.load(SampleOrder, id, actor=BUYER)


def ref(id):
    return Instance.objects.get(id=id).ref


def submitted(id):
    services.start(SampleOrder, id, actor=BUYER)
    services.advance(SampleOrder, id, Submit(), actor=BUYER, request_id="submit")
    return id


def pay(id, command=Pay):
    services.send(SampleOrder, id, command(), actor=BUYER, request_id="pay")


def note(id, text, **options):
    return services.enqueue(SampleOrder, Ref(ref(id)), Note(text=text), actor=SYSTEM, **options)


def die(point, fn, *arguments):
    with crash_at(point), pytest.raises(Crash):
        fn(*arguments)


def run_activities():
    """Without applying their outcomes, or delivering any intent."""
    with patch.dict(handlers.registered, clear=True):
        inline.run_jobs({None})


def build():
    with patch.object(charts, "outage", True):
        with travel(timedelta(hours=-1)):
            _begin_troubles()
        for minutes in range(-50, 0, 10):
            with travel(timedelta(minutes=minutes)):
                drain()
        _leave_work()


def _begin_troubles():
    for id in ("closed", "purged", "recovering", "faulted"):
        pay(submitted(id))
    drain()
    ops.purge(ref("purged"), **OPERATOR)
    note("closed", "too late", request_id="late")
    note(submitted("poisoned"), "poison")
    note(submitted("garbled"), "soon unreadable")
    Message.objects.filter(instance__id="garbled", kind="event").update(payload='{"words": 1}')
    die("after_effect", pay, submitted("wired"), Wire)
    die("after_claim", services.run_once, "interrupted", lambda: 1)
    seed(SampleOrder, "unreadable", actor=BUYER, context="{")
    with suppress(Refused):
        load("unreadable")
    ops.pause(ref(submitted("paused")), **OPERATOR)


def _leave_work():
    pay(submitted("packed"))
    run_activities()
    pay(submitted("abandoned"))
    die("after_handler", run_activities)
    pay(submitted("paid"))
    die("after_claim", pay, submitted("claimed"))
    die("after_receipt", pay, submitted("charged"))
    note(submitted("mailed"), "second", request_id="later", at=sql.now() + timedelta(days=1))
    note("mailed", "first", request_id="sooner")
    seed(SampleOrder, "outdated", actor=BUYER, state="Basket", version=1)
    services.autosave(SampleOrder, "draft", actor=BUYER, context={"notes": [TEXT]})
    StoredFile.objects.create(key="scan", instance=Instance.objects.get(id="draft"), path="a/scan", due_at=sql.now())
    services.start(SampleApproval, "assigned", actor=SYSTEM)
    services.run_once("finished", lambda: {"answer": 42})


def run_to_the_end(text):
    """Finish the work of a sample that has been imported, starting from the moment of its export."""
    records = [json.loads(line) for line in text.splitlines()]
    heads = [record["instance"] for record in records if record.get("instance", {}).get("chart") == "sample-order"]
    intents = [intent for record in records for intent in record.get("intents", ())]
    owed = {intent["key"] for intent in intents if not intent["name"].startswith("motive:")}
    (open_claim,) = [record["claims"][0] for record in records if record.get("instance", {}).get("id") == "claimed"]
    charts.calls.clear()
    with travel(max(datetime.fromisoformat(head["updated_at"]) for head in heads) - sql.now()):
        _check_statuses([head["id"] for head in heads])
        _operate()
        with travel(timedelta(hours=2)):
            drain()
        assert not note("mailed", "first", request_id="sooner")
        # Release 0.1 kept the request id of a dropped event taken.
        assert note("closed", "too late", request_id="late") == ('"version": 1}' not in text.partition("\n")[0])
        for days in (4, 8):
            with travel(timedelta(days=days)):
                drain()
        assert {services.status(SampleOrder, head["id"], actor=BUYER) for head in heads} == {"running"}

    assert not Instance.objects.filter(done=False)
    assert not OutboxIntent.objects.all()
    assert not Message.objects.filter(due_at__isnull=False)
    assert not EffectClaim.objects.filter(spent=False)
    assert not services.inbox(Actor("clerk"))
    assert owed <= {key for _, _, key in charts.calls}
    assert [call for call in charts.calls if call[0] in ("charge", "wire")] == [
        ("charge", "claimed", open_claim["key"])
    ]
    for id in ("closed", "recovering", "faulted", "packed", "abandoned", "paid", "claimed", "charged"):
        assert load(id).context.tracking == f"parcel for charge-{id}"
    assert load("wired").context.tracking == "parcel for found"
    assert load("mailed").context.notes == ["first", "second"]
    assert load("poisoned").context.notes == ["poison"]
    assert load("draft").context.notes == [TEXT]
    assert [entry.event for entry in services.history(SampleOrder, "paused", actor=BUYER)][-2:] == ["after:Review"] * 2


def _check_statuses(ids):
    statuses = {id: services.status(SampleOrder, id, actor=BUYER) for id in ids}
    assert statuses == dict.fromkeys(ids, "running") | STATUSES
    assert set(statuses.values()) == set(services.Status)
    assert [instance.id for instance in services.inbox(Actor("clerk"))] == ["assigned"]
    assert StoredFile.objects.get(key="scan").instance.id == "draft"
    assert services.history(SampleOrder, "closed", actor=BUYER)[-1].context["receipt"] == "charge-closed"


def _operate():
    ops.retry(ref("faulted"), **OPERATOR)
    ops.retry(ref("poisoned"), **OPERATOR)
    ops.resume(ref("paused"), **OPERATOR)
    ops.skip(ref("garbled"), **OPERATOR)
    ops.record_receipt(ref("wired"), "found", **OPERATOR)
    ops.repair(ref("unreadable"), state="Review", context={}, **OPERATOR)
    ops.release_claim("once:interrupted", **OPERATOR)
    assert services.run_once("finished", lambda: "again") == {"answer": 42}
    services.advance(SampleApproval, "assigned", Submit(), actor=Actor("clerk"))
    for id in ("draft", "outdated"):
        services.advance(SampleOrder, id, Submit(), actor=BUYER)
