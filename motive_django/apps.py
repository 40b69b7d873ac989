from typing import Any

from django.apps import AppConfig
from django.contrib.auth import get_user_model
from django.db import router
from django.db.backends.signals import connection_created
from django.utils.module_loading import autodiscover_modules

from motive_django.chart import registry, states, work
from motive_django.chart.actors import Actor


class MotiveConfig(AppConfig):
    name = "motive_django"
    verbose_name = "Motive"

    def ready(self) -> None:
        from motive_django import checks, subject_checks, tasks, visitors  # noqa: F401  (they register themselves)
        from motive_django.services import binding, leaving
        from motive_django.stores import sql

        Actor.find_user = _find_user
        connection_created.connect(sql.be_patient)
        autodiscover_modules("charts")
        registry.discover()
        for chart in registry.discovered:
            binding.bind(chart)
        states.watchers += [binding.bind, checks.late_chart]
        work.watchers.append(checks.late_handler)
        leaving.watch()


def _find_user(pk: str) -> Any:
    users = get_user_model()
    return users._base_manager.using(router.db_for_write(users)).filter(pk=pk).first()
