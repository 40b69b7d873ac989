"""What is new in version 3 of the export: checks, submissions, and the claims that hold them."""

import json
from datetime import date, timedelta
from decimal import Decimal
from hashlib import sha256
from pathlib import Path

import pytest
from django.core.files.base import ContentFile
from django.core.management import call_command
from django.utils import translation

from motive_django import services
from motive_django.forms import Next
from motive_django.models import Instance
from motive_django.stores import files, sql
from motive_django.testing import drain, travel
from tests.app.charts.release_0_3 import Refund, SampleExpenses, SendBack, Submit
from tests.services.maintenance.test_export import wipe
from tests.support.sample import die, export

FIXTURE = Path(__file__).parents[2] / "fixtures" / "submissions-0.3.jsonl"
TICKETS = [b"first", b"second"]

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def media(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path / "media"


def take(id, actor, *commands, **options):
    for command in commands:
        services.advance(SampleExpenses, id, command(), actor=actor, **options)


def attach(id, actor, content, replace=None):
    file = ContentFile(content, "ticket.txt")
    return services.attach(SampleExpenses, id, "ticket", file, actor=actor, replace=replace).context.ticket[0].key


def build(alice):
    """The fixture is an export of this, by tests/release/write_fixtures.py."""
    typed = {"trip": {"day": "1.2.2026"}, "fares": {"out": {"amount": "1,50"}}}
    with translation.override("de"):
        for id in ("checked", "claimed", "resubmitted"):
            services.start(SampleExpenses, id, actor=alice, context=typed)
            ticket = attach(id, alice, TICKETS[0])
            take(id, alice, Next, Next)
        take("resubmitted", alice, Submit, SendBack)
        attach("resubmitted", alice, TICKETS[1], replace=ticket)
        take("resubmitted", alice, Submit, context={"fares": {"out": {"amount": "2,50"}}})
        die("after_claim", lambda: services.send(SampleExpenses, "claimed", Refund(), actor=alice))


def tickets_of(id, actor):
    for submission in services.submissions(SampleExpenses, id, actor=actor):
        with services.open_attachment(SampleExpenses, id, submission["trip.ticket"].files[0].key, actor=actor) as file:
            yield file.read()


def finish(alice):
    for id in ("checked", "resubmitted"):
        services.send(SampleExpenses, id, Refund(), actor=alice)
    with travel(timedelta(minutes=3)):
        drain()
    for id, refunded, count in [("checked", "1.50", 1), ("claimed", "1.50", 1), ("resubmitted", "2.50", 2)]:
        assert services.load(SampleExpenses, id, actor=alice).context.refunded == refunded
        assert list(tickets_of(id, alice)) == TICKETS[:count]
    first, second = services.submissions(SampleExpenses, "resubmitted", actor=alice)
    assert (first.actor.user, first["trip.day"].value) == (alice, date(2026, 2, 1))
    changes = {change.path: change.after.value for change in second.changes}
    assert changes == {"trip.ticket": "ticket.txt", "fares.out.amount": Decimal("2.50")}


def copy_files(text):
    """An export has the rows of its files. Their content is copied with the storage."""
    contents = {sha256(content).hexdigest(): content for content in TICKETS}
    for record in (record for record in map(json.loads, text.splitlines()) if "instance" in record):
        paths = {row["key"]: row["path"] for row in record["files"]}
        for checks in (record["instance"]["checks"], *(row["content"] for row in record["submissions"])):
            (file,) = json.loads(checks)["pages"]["trip"]["answers"]["trip.ticket"]["files"]
            if not files.storage().exists(paths[file["key"]]):
                files.storage().save(paths[file["key"]], ContentFile(contents[file["sha256"]]))


def test_the_export_of_release_0_3_is_finished_by_a_user_with_another_key(django_user_model):
    alice = django_user_model.objects.create_user("alice", pk=901)
    call_command("motive_import", FIXTURE, verbosity=0)
    copy_files(FIXTURE.read_text())
    with travel(Instance.objects.latest("updated_at").updated_at - sql.now()):
        finish(alice)


def test_an_export_of_today_is_finished_too(alice, tmp_path):
    build(alice)
    (file := tmp_path / "export.jsonl").write_text(text := export())
    wipe()
    call_command("motive_import", file, verbosity=0)
    assert export() == text
    finish(alice)
