"""What is new in version 2 of the export: named users, tenants, people, families, pages' notes and statistics."""

import json
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from django.core.management import call_command
from django.utils import translation

from motive_django import SYSTEM, Role, services
from motive_django.forms import Next
from motive_django.models import Instance, Tally
from motive_django.services import ops
from motive_django.stores import sql
from motive_django.testing import drain, fast_forward, travel
from tests.app.charts.release_0_2 import Award, Collected, Offer, Pack, SampleLot, SampleTender
from tests.services.families import kit
from tests.support.sample import export

FIXTURE = Path(__file__).parents[2] / "fixtures" / "teams-0.2.jsonl"


@pytest.fixture(autouse=True)
def roles(settings):
    settings.MOTIVE = {"ROLES": lambda actor: [Role("org"), Role("org:staff")]}


def offer(id, author):
    for command in (Next(), Offer()):
        services.advance(SampleTender, id, command, actor=author)


def lots(id):
    return [child.ref for child in services.children(SampleTender, id, actor=SYSTEM)]


def build(alice, bob):
    """The fixture is an export of this. Of three lots, one is counted, one's news is not moved, and one defers."""
    with travel(timedelta(days=-1)), translation.override("de"):
        for id in ("draft", "offered", "awarded"):
            typed = {"name": id.title(), "price": "1,5"}
            started = services.start(SampleTender, id, actor=SYSTEM, owner=alice, tenant=Role("org"))
            services.autosave(SampleTender, id, actor=alice, context={"typed": typed}, token=started.token)
        offer("offered", alice)
        offer("awarded", alice)
        services.advance(SampleTender, "awarded", Award(), actor=bob)
        counted, untold, early = lots("awarded")
        for ref in (counted, early):
            services.enqueue(SampleLot, ref, Collected(), actor=SYSTEM)
        services.advance(SampleLot, counted, Pack(), actor=alice)
    drain()
    for event in (Pack(), Collected()):
        services.advance(SampleLot, untold, event, actor=SYSTEM)


def finish(alice, bob):
    assert [row.title for row in services.inbox(bob, tenant=Role("org"))] == ["Offered"]
    assert not services.inbox(alice)
    offer("draft", alice)
    services.advance(SampleLot, lots("awarded")[-1], Pack(), actor=alice)
    for id in ("draft", "offered"):
        services.advance(SampleTender, id, Award(), actor=bob)
        for ref in lots(id):
            services.advance(SampleLot, ref, Pack(), actor=alice)
            services.enqueue(SampleLot, ref, Collected(), actor=SYSTEM)
    with fast_forward(timedelta(days=3)):
        drain()  # the scanner counts the last steps
        figures = services.statistics(SampleTender, actor=SYSTEM).states
    assert not Instance.objects.filter(done=False)
    for id in ("draft", "offered", "awarded"):
        assert services.load(SampleTender, id, actor=alice).context.billed == Decimal("1.5")
    assert [figures[name].entered for name in ("Review", "Supplying", "Closed")] == [3, 3, 3]


def test_the_export_of_release_0_2_is_finished_by_users_with_other_keys(db, django_user_model):
    alice, bob = (django_user_model.objects.create_user(name, pk=pk) for name, pk in [("alice", 902), ("bob", 901)])
    call_command("motive_import", FIXTURE, verbosity=0)
    with travel(Instance.objects.latest("updated_at").updated_at - sql.now()):
        finish(alice, bob)


def test_an_export_of_today_is_finished_too(alice, bob, tmp_path):
    build(alice, bob)
    (file := tmp_path / "export.jsonl").write_text(text := export())
    records = [json.loads(line) for line in text.splitlines()]
    assert {name for record in records for name, part in record.items() if part} >= {
        "tally", "children", "participants", "intents", "messages",
    }  # fmt: skip
    for model in (Instance, Tally):
        model.objects.all().delete()
    call_command("motive_import", file, verbosity=0)
    assert export() == text
    finish(alice, bob)


def test_an_import_leaves_out_a_family_that_was_erased(db, tmp_path, capsys):
    chart, file = kit.deploy(Open=kit.state(children=kit.trucks(done=None, all_done=None))), str(tmp_path / "export")
    erased, _ = kit.start(chart, "a"), kit.start(chart, id=2)
    call_command("motive_export", output=file)
    ops.erase(erased, **kit.OPERATOR)
    call_command("motive_import", file)
    assert list(Instance.objects.values_list("id", flat=True)) == ["2"]
    said = capsys.readouterr()
    assert f"{erased} was left out, because it was erased." in said.err and "Left out 2 instances" in said.out
