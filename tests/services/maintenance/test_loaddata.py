"""This app's loaddata extends the one that Django would have run without it."""

import sys

import pytest
from django.core.management import call_command, get_commands

import motive_django.management.commands

LATER_COMMAND = """
from django.core.management.commands import loaddata

from motive_django import fields


class Command(loaddata.Command):
    def add_arguments(self, parser):
        super().add_arguments(parser)
        parser.add_argument("--greeting")

    def handle(self, *labels, **options):
        super().handle(*labels, **options)
        return f"{options['greeting']}, keys are resolved at the end: {fields.loaded_rows.get() is not None}"
"""


@pytest.fixture
def later_app(tmp_path, monkeypatch, settings):
    commands = tmp_path / "later_app" / "management" / "commands"
    commands.mkdir(parents=True)
    (commands / "loaddata.py").write_text(LATER_COMMAND)
    monkeypatch.syspath_prepend(tmp_path)
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "later_app"]
    ours = f"{motive_django.management.commands.__name__}.loaddata"
    sys.modules.pop(ours, None)
    yield
    sys.modules.pop(ours, None)
    get_commands.cache_clear()


def test_the_loaddata_of_a_later_app_still_runs(later_app, db, tmp_path, django_user_model):
    fixture = tmp_path / "people.json"
    fixture.write_text('[{"model": "auth.user", "fields": {"username": "carol"}}]')
    answer = call_command("loaddata", fixture, "--greeting=Hello", verbosity=0)
    assert answer == "Hello, keys are resolved at the end: True"
    assert django_user_model.objects.filter(username="carol").exists()
