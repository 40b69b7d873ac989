import json
from collections import Counter
from datetime import timedelta
from io import StringIO
from random import Random

import pytest
from django.core.management import CommandError, call_command
from django.db import OperationalError, connection
from prometheus_client import CollectorRegistry

from motive_django import SYSTEM, services
from motive_django.models import Instance, Message, OutboxIntent
from motive_django.prometheus import MotiveCollector
from motive_django.services import ops
from motive_django.services.workers import health
from motive_django.stores import permits, sql
from motive_django.stores.queries import counts
from motive_django.testing import drain, travel
from tests.app.charts.operating import Order, Packed
from tests.support import operating as orders
from tests.support.locks import held_by_the_host
from tests.support.operating import BY_SYSTEM


def motive_status(*arguments):
    output = StringIO()
    try:
        call_command("motive_status", *arguments, stdout=output)
    except CommandError as error:
        return error.returncode, output.getvalue()
    return 0, output.getvalue()


def copy(row, **values):
    return row._meta.model(**{f.attname: getattr(row, f.attname) for f in row._meta.fields} | values)


def test_the_exit_code_tells_calm_from_trouble_from_no_worker(alice):
    assert motive_status()[0] == 2
    ref = orders.faulted(alice, 1)
    code, text = motive_status()
    assert (code, "operated-order: 1 faulted, 0 running" in text) == (1, True)
    ops.retry(ref, **BY_SYSTEM)
    services.enqueue(Order, ref, Packed(), actor=SYSTEM)
    with travel(timedelta(hours=1)):
        code, text = motive_status("--json")
    report = json.loads(text)
    assert (code, report["backlog"], report["statuses"][Order.name]["recovering"]) == (2, 1, 1)
    assert min(report["backlog_seconds"], report["message_lag_seconds"]) >= 3600
    group = {"chart": Order.name, "state": "Invoicing,Packing", "instances": 1, "estimated": False, "finished": False}
    assert report["states"] == [group]
    drain()
    assert motive_status()[0] == 0


def test_stalled_work_shows_in_the_command_the_gauge_and_the_overview(alice, admin_client):
    def seen():
        overview = admin_client.get("/admin/motive_django/instance/overview/").text
        return motive_status()[0], registry.get_sample_value("motive_stalled"), f"seem to hang: {name}." in overview

    (registry := CollectorRegistry()).register(MotiveCollector())
    drain()
    orders.paid(alice, 1)
    name = OutboxIntent.objects.get().name
    with travel(counts.LONG_WAIT):
        assert seen() == (0, 0, False)
        permits.hold(permits.STALLED, name, 1, timedelta(minutes=1))
        assert seen() == (1, 1, True)


def test_prometheus_reads_the_database_at_a_scrape_only(alice, django_assert_num_queries):
    registry = CollectorRegistry(auto_describe=True)
    with django_assert_num_queries(0):
        registry.register(MotiveCollector())
    orders.unknown_charge(alice, 1)
    assert registry.get_sample_value("motive_instances", {"chart": Order.name, "status": "parked"}) == 1
    assert registry.get_sample_value("motive_state_instances", {"chart": Order.name, "state": "Payment"}) == 1
    assert [registry.get_sample_value(f"motive_{name}") for name in ("up", "ready", "outbox_backlog")] == [1, 1, 0]

    def outage(*args):
        raise OperationalError

    with connection.execute_wrapper(outage):
        assert registry.get_sample_value("motive_up") == 0
        assert motive_status()[0] == 2


@pytest.mark.postgres
def test_the_age_of_the_oldest_transaction_is_reported(transactional_db):
    def ages():
        report = json.loads(motive_status("--json")[1])
        return report["oldest_transaction_seconds"], registry.get_sample_value("motive_oldest_transaction_seconds")

    (registry := CollectorRegistry()).register(MotiveCollector())
    with held_by_the_host(lambda: sql.query("SELECT txid_current()")):
        assert min(ages()) > 0
        assert "Oldest open transaction: " in motive_status()[1]
    with held_by_the_host(sql.now):  # between its statements, this one needs no old rows
        assert ages() == (0, 0)


def test_the_counts_agree_with_the_status_of_each_instance(alice):
    ref = orders.paid(alice, 0)
    services.enqueue(Order, ref, Packed(), actor=SYSTEM)
    head, intent, message = Instance.objects.get(), OutboxIntent.objects.get(), Message.objects.get()
    random, now = Random(1), sql.now()

    def rarely(*values):
        return random.choice(values) if random.random() < 0.25 else None

    moments = (now - timedelta(hours=1), now + timedelta(hours=1))
    for n in range(1, 150):
        marks = {"parked": rarely("paused"), "quarantined": rarely("snapshot"), "claim_due": rarely(*moments)}
        row = copy(head, number=None, id=n, ref=n, **marks)
        row.save()
        copy(message, number=None, instance_id=row.pk, retry_at=rarely(*moments)).save()
        for _ in range(random.randrange(3)):
            trouble = rarely({"troubled": True}, {"troubled": True, "exhausted": True}, {"fence": "held"}) or {}
            copy(intent, number=None, instance_id=row.pk, due_at=random.choice(moments), **trouble).save()
    expected = Counter(counts.with_status(Instance.objects.all(), now).values_list("status", flat=True))
    assert len(expected) == 5
    assert health.report().statuses[Order.name] == {**expected, "finished": 0}
    assert {name: found.count() for name, found in counts.by_status(Instance.objects.all(), now).items()} == expected


def test_in_a_large_table_small_groups_are_counted_and_large_ones_estimated(alice, monkeypatch):
    orders.at_payment(alice, 0)
    head = Instance.objects.get()
    Instance.objects.bulk_create(copy(head, number=None, id=n, ref=n, state="AB"[n % 4 > 0]) for n in range(1, 2001))
    assert [group[1:4] for group in counts.groups()] == [("A", 500, False), ("B", 1500, False), ("Payment", 1, False)]
    monkeypatch.setattr(counts, "EXACT", 1000)
    small, large, single = (group[2:4] for group in counts.groups())
    assert (small, large, single) == ((500, False), (pytest.approx(1500, abs=100), True), (1, False))
