"""motive_export and motive_import."""

import base64
import bz2
import gzip
import json
import lzma
import re
import stat
import threading
from io import StringIO
from pathlib import Path

import pytest
from django.apps import apps
from django.core.management import CommandError, call_command
from django.db import connection
from hypothesis import given, settings
from hypothesis import strategies as st

from motive_django import services
from motive_django.chart import errors
from motive_django.models import Instance, Permit, Scanner, Tally
from motive_django.services.maintenance import exports, imports
from motive_django.stores import DjangoSnapshotStore
from tests.app.charts.release_0_1 import SampleOrder, Submit
from tests.support import sample
from tests.support.sample import BUYER, export

RELEASES = sorted((Path(__file__).parents[2] / "fixtures").glob("release-*.jsonl"))
MODELS = list(apps.get_app_config("motive_django").get_models())

pytestmark = pytest.mark.django_db


class Scrambling(DjangoSnapshotStore):
    mark = "a:"

    def seal(self, text):
        return self.mark + base64.b64encode(text.encode()).decode()

    def unseal(self, sealed):
        if not sealed.startswith(self.mark):
            raise ValueError("This has another key.")
        return base64.b64decode(sealed.removeprefix(self.mark)).decode()


class Rekeyed(Scrambling):
    mark = "b:"


@pytest.fixture
def restore(tmp_path):
    def restore(content):
        file, out = tmp_path / "import.jsonl", StringIO()
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        call_command("motive_import", str(file), stdout=out, stderr=out)
        return out.getvalue()

    return restore


def wipe():
    for model in MODELS:
        model.objects.all().delete()


def rows():
    return {model: list(model.objects.order_by("pk").values()) for model in MODELS}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_the_sample_of_every_release_imports_and_runs_to_the_end(release, restore):
    restore(release.read_text())
    sample.run_to_the_end(release.read_text())


@pytest.mark.once
def test_there_is_a_sample_and_the_format_covers_every_table():
    assert RELEASES
    tables = [exports.HEAD, exports.CLAIMS, exports.FAILURES, *exports.PARTS.values()]
    assert {table.model for table in tables} == set(MODELS) - {Permit, Scanner, Tally}


def test_an_import_restores_every_row_and_a_second_changes_nothing(restore, monkeypatch):
    monkeypatch.setattr(exports, "PAGE", 2)
    sample.build()
    due = list(Instance.objects.order_by("number").values_list("ref", "mail_due", "timer_due", "claim_due"))
    text, counts = export(), {model: model.objects.count() for model in MODELS} | {Scanner: 0}
    wipe()

    assert "0 were here already" in restore(text)
    assert export() == text
    assert {model: model.objects.count() for model in MODELS} == counts
    assert list(Instance.objects.order_by("number").values_list("ref", "mail_due", "timer_due", "claim_due")) == due
    before = rows()
    assert restore(text).startswith("Imported 0 records")
    assert rows() == before
    sample.run_to_the_end(text)


@pytest.mark.postgres
def test_data_moves_to_sqlite_and_back(processes, restore, tmp_path):
    sample.build()
    text, there, back = export(), tmp_path / "there.jsonl", tmp_path / "back.jsonl"
    call_command("motive_export", output=str(there))
    script = f"""
        from django.core.management import call_command
        from django.db import connection
        from tests.support import sample
        assert connection.vendor == "sqlite"
        call_command("migrate", "motive_django")
        call_command("motive_import", {str(there)!r})
        call_command("motive_export", output={str(back)!r})
        sample.run_to_the_end(open({str(back)!r}).read())
    """
    processes.script(script, TEST_DATABASE="sqlite", TEST_DATABASE_URL=":memory:").wait()
    assert back.read_text() == text

    wipe()
    restore(back.read_text())
    assert export() == text
    sample.run_to_the_end(text)


def test_content_is_unsealed_on_the_way_out_and_sealed_on_the_way_in(restore, settings):
    settings.MOTIVE = {"SNAPSHOT_STORE": Scrambling}
    sample.build()
    text = export()
    assert "a:ey" not in text
    wipe()

    settings.MOTIVE = {"SNAPSHOT_STORE": Rekeyed}
    restore(text)
    assert not re.search(r'"tracking\\*":\\*"\\*"', str(rows()))  # as every unsealed context of a live order has it
    assert re.search(r'"tracking\\*":\\*"\\*"', text)
    assert export() == text
    sample.run_to_the_end(text)


def test_content_that_cannot_be_unsealed_travels_as_it_was_kept(restore, settings):
    settings.MOTIVE = {"SNAPSHOT_STORE": Scrambling}
    sample.build()
    settings.MOTIVE = {"SNAPSHOT_STORE": Rekeyed}
    text = export()
    wipe()
    restore(text)

    settings.MOTIVE = {"SNAPSHOT_STORE": Scrambling}
    sample.run_to_the_end(text)


def test_an_import_never_overwrites_and_says_what_it_left(restore):
    for id in ("moved", "replaced", "missing"):
        services.start(SampleOrder, id, actor=BUYER)
    text = export()
    services.advance(SampleOrder, "moved", Submit(), actor=BUYER)
    for id in ("replaced", "missing"):
        services.discard(SampleOrder, id, actor=BUYER)
    newer = services.start(SampleOrder, "replaced", actor=BUYER)

    said = restore(text)
    assert "Line 2: sample-order moved" in said and "stays as it is stored, at step 2" in said
    assert "Line 3: sample-order replaced" in said and "another instance has its id" in said
    assert "Imported 1 records; 2 were here already." in said
    assert (sample.load("moved").state, sample.load("replaced"), sample.load("missing").position) == (
        ("Review",),
        newer,
        1,
    )


def edited(change):
    def edit(lines):
        record = json.loads(lines[2])
        change(record)
        return [*lines[:2], json.dumps(record), *lines[3:]]

    return edit


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda lines: [], "Line 1: this is not the header"),
        (lambda lines: lines[1:], "Line 1: this is not the header"),
        (lambda lines: [lines[0].replace("3", "4"), *lines[1:]], "Line 1: this release reads versions 1 to 3 .* not 4"),
        (edited(lambda r: r["instance"].update(submitted=1)), r"Line 3: instance.submitted is 1, but .* numbers \[\]"),
        (lambda lines: lines[:-1], "Line 3: .* cut short"),
        (lambda lines: [*lines[:2], lines[2][:40]], "Line 3: .* cut short"),
        (lambda lines: [lines[0], *lines[2:]], "Line 3: the export had 2 records, but 1 come"),
        (lambda lines: lines * 2, "Line 5: this follows the end"),
        (lambda lines: [*lines[:2], "[]", lines[3]], "Line 3: expected an object"),
        (lambda lines: [*lines[:2], "[" * 100_000, lines[3]], "Line 3: "),
        (edited(lambda r: r["instance"].pop("token")), "Line 3: instance.token: Field required"),
        (edited(lambda r: r["instance"].update(colour="red")), "Line 3: instance.colour: Extra"),
        (edited(lambda r: r["instance"].update(context=None)), "Line 3: instance.context: Input should be"),
        (edited(lambda r: r["instance"].update(position="2")), "Line 3: instance.position"),
        (edited(lambda r: r["instance"].update(version=2**31)), "Line 3: instance.version"),
        (edited(lambda r: r["instance"].update(parked="asleep")), "Line 3: instance.parked"),
        (edited(lambda r: r["instance"].update(id="x" * 201)), "Line 3: instance.id"),
        (edited(lambda r: r["instance"].update(owner="\0")), "Line 3: instance.owner: .*NUL"),
        (edited(lambda r: r["instance"].update(owner="\ud800")), "Line 3: "),
        (edited(lambda r: r["diary"][0].update(at="2027-01-02T10:00:00")), "Line 3: diary.0.at: .*timezone"),
        (edited(lambda r: r["diary"].append(r["diary"][0])), "Line 3: .*(UNIQUE|unique)"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_imported(restore, damage, complaint):
    sample.submitted("one"), sample.submitted("two")
    lines = export().splitlines()
    wipe()
    with pytest.raises(CommandError, match=complaint):
        restore("\n".join(damage(lines)))
    assert not any(rows().values())


@pytest.mark.once
def test_a_file_cut_anywhere_is_refused():
    whole = RELEASES[0].read_bytes().rstrip()

    @given(st.integers(0, len(whole) - 1) | st.sampled_from([i for i, byte in enumerate(whole) if byte == 10]))
    @settings(max_examples=30)
    def check(length):
        with pytest.raises(errors.MotiveError, match=r"^Line \d+: "):
            imports.load(whole[:length].splitlines(), print)
        assert not Instance.objects.exists()

    check()


@pytest.mark.once
def test_files_that_windows_has_touched(restore):
    sample.submitted("one")
    text = export()
    wipe()
    for encoding in ("utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        with pytest.raises(CommandError, match=r"Line 1: this is not UTF-8 text.*UTF-16"):
            restore(text.encode(encoding))
    restore(text.replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert export() == text


@pytest.mark.once
def test_a_failed_export_leaves_the_earlier_one(tmp_path, monkeypatch):
    def lines():
        yield "{}"
        raise OSError("The disk is full.")

    (path := tmp_path / "all.jsonl").write_text("earlier")
    monkeypatch.setattr("motive_django.services.maintenance.exports.lines", lines)
    with pytest.raises(CommandError, match="disk is full"):
        call_command("motive_export", output=str(path))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
    with pytest.raises(CommandError, match="not a regular file"):
        call_command("motive_export", output=str(tmp_path))


@pytest.mark.once
def test_the_file_is_private_and_a_wrong_path_is_explained(tmp_path):
    call_command("motive_export", output=str(tmp_path / "all.jsonl"))
    assert stat.S_IMODE((tmp_path / "all.jsonl").stat().st_mode) == 0o600
    with pytest.raises(CommandError, match="No such file"):
        call_command("motive_export", output=str(tmp_path / "nowhere" / "all.jsonl"))
    with pytest.raises(CommandError, match="No such file"):
        call_command("motive_import", str(tmp_path / "nothing.jsonl"))


@pytest.mark.postgres
@pytest.mark.django_db(transaction=True)
def test_an_instance_is_consistent_though_it_moves_during_the_export(settings):
    def move():
        services.advance(SampleOrder, "one", Submit(), actor=BUYER)
        connection.close()

    class Overtaken(DjangoSnapshotStore):
        def read_many(self, numbers):
            found = super().read_many(numbers)
            (thread := threading.Thread(target=move)).start()
            thread.join()
            return found

    services.start(SampleOrder, "one", actor=BUYER)
    settings.MOTIVE = {"SNAPSHOT_STORE": Overtaken}
    record = json.loads(export().splitlines()[1])
    assert (record["instance"]["position"], len(record["diary"]), record["messages"]) == (1, 1, [])
    assert sample.load("one").position == 2


@pytest.mark.once
@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_compressed_export_is_told_to_be_unpacked(restore, pack):
    with pytest.raises(CommandError, match=r"Line 1: this is not UTF-8 text. If the file is compressed.*unpack it"):
        restore(pack(RELEASES[0].read_bytes()))
