"""Finds input that a deploy would lose, because the field that read it has been renamed or removed."""

from collections.abc import Iterator

from motive_django.chart.definition import SYSTEM
from motive_django.chart.errors import Refused
from motive_django.services.step.loaded import LoadedInstance


def problems(instance: LoadedInstance) -> Iterator[str]:
    if instance.config.done or not instance.machine.pages:
        return
    run = instance.run(SYSTEM)
    unread: dict[str, list[str]] = {}
    for page in instance.machine.pages:
        if not getattr(run.context, page.field, None):
            continue
        try:
            names = run.call(page.unread_inputs, run.step(instance.machine.root))
        except Refused:  # its form may need answers that are still to come
            names = []
        # Several pages may share a field.
        unread[page.field] = [name for name in unread.get(page.field, names) if name in names]
    for field, names in unread.items():
        for name in names:
            yield f'no field of the page "{field}" reads the input "{name[:100]}". If it has a new name, use `renamed`.'
