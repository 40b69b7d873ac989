from typing import Any

from django.apps import AppConfig
from django.contrib.auth import get_user_model
from django.db import router
from django.db.backends.signals import connection_created
from django.utils.module_loading import autodiscover_modules

from motive_django.chart import registry
from motive_django.chart.definition import Actor, handlers, states


class MotiveConfig(AppConfig):
    name = "motive_django"
    verbose_name = "Motive"

    def ready(self) -> None:
        from motive_django import checks, subject_checks, tasks, visitors  # noqa: F401  (they register themselves)
        from motive_django.services.host import subject_guards, users
        from motive_django.services.step import reporting
        from motive_django.services.workers import wakeups
        from motive_django.stores import sql

        Actor.find_user = _find_user
        connection_created.connect(sql.set_sqlite_busy_timeout)
        autodiscover_modules("charts")
        registry.discover()
        for chart in registry.discovered:
            subject_guards.bind(chart)
        states.watchers += [subject_guards.bind, checks.late_chart]
        handlers.watchers.append(checks.late_handler)
        users.watch_deletes()
        reporting.wakers.append(wakeups.wake)


def _find_user(pk: str) -> Any:
    users = get_user_model()
    return users._base_manager.using(router.db_for_write(users)).filter(pk=pk).first()
