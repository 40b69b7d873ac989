"""Extends loaddata for fixtures that hold instances. See Django's "Overriding commands"."""

from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from django.apps import apps
from django.core.management.base import CommandError
from django.core.management.commands import loaddata
from django.db import DEFAULT_DB_ALIAS

from motive_django.chart.errors import MotiveError
from motive_django.services.maintenance import fixtures


def _overridden_command() -> Any:
    """The command that Django would run without this one: that of a later app, or else its own."""
    configs = list(apps.get_app_configs())
    own_place = configs.index(apps.get_app_config("motive_django"))
    for config in configs[own_place + 1 :]:
        folder = Path(config.path, "management", "commands")
        if any(module.name == "loaddata" for module in iter_modules([str(folder)])):
            return import_module(f"{config.name}.management.commands.loaddata").Command
    return loaddata.Command


class Command(_overridden_command()):  # type: ignore[misc]
    def handle(self, *fixture_labels: str, **options: Any) -> Any:
        try:
            with fixtures.loading(options.get("database", DEFAULT_DB_ALIAS)):
                return super().handle(*fixture_labels, **options)
        except MotiveError as error:
            raise CommandError(f"The load was rolled back. {error}") from error
