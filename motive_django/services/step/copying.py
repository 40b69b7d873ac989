"""Beginning an instance with the input of another."""

from collections.abc import Iterator
from contextlib import contextmanager
from secrets import token_hex
from typing import Any, NamedTuple

from django.core.files import File

from motive_django.chart.compiler import Machine
from motive_django.chart.definition import Actor, Attachment, Role
from motive_django.chart.errors import Refused, gettext_noop
from motive_django.chart.fold.run import Run
from motive_django.models import StoredFile
from motive_django.services.step import access, deletion, locking
from motive_django.services.step.loaded import LoadedInstance
from motive_django.stores import files, instances, sql


class Copy(NamedTuple):
    fields: dict[str, Any]
    notes: dict[str, Any]  # the languages in which the input was typed
    files: list[StoredFile]

    def apply(self, run: Run) -> None:
        run.assign(self.fields)
        # Otherwise the pages would take all of it to have been typed just now, in the caller's language.
        run.origin, run.notes = run.origin._replace(context=run.context), self.notes

    def hold_files(self, ref: str) -> None:
        for stored in self.files:
            if not files.change(stored, instance=instances.numbers_by_ref([ref])[ref], path=stored.path):
                raise Refused("conflict", gettext_noop("Copying the files took too long. Try again."))


def source_of(machine: Machine, id: access.Id, actor: Actor, tenant: Role | None) -> LoadedInstance:
    source = locking.read(machine, access.key_of(machine, id, actor), actor)
    if machine.tenanted and source.head.tenant != (tenant and tenant.key):
        raise Refused("not-found")
    source.require_editor(actor)
    return source


@contextmanager
def copy_of(source: LoadedInstance) -> Iterator[Copy]:
    """Its files are stored before the block, and deleted if that is refused. A worker deletes them after a crash."""
    machine, context = source.machine, source.snapshot.context
    of_stored_rows = {name for page in machine.pages if page.edits_rows for name in page.names}
    fields = {name: getattr(context, name) for name in machine.editable - of_stored_rows}
    notes = {name: {"locales": note["locales"]} for name, note in source.notes().items() if "locales" in note}
    copy = Copy(fields, {name: note for name, note in notes.items() if name in fields}, [])
    try:
        for name in fields.keys() & machine.file_fields.keys():
            fields[name] = tuple(_copy_file(source, entry, copy.files) for entry in fields[name])
        yield copy
    except Refused:
        for stored in copy.files:
            deletion.delete_file(stored)
        raise


def _copy_file(source: LoadedInstance, entry: Attachment, made: list[StoredFile]) -> Attachment:
    original = files.open_held(source.head.number, entry.key)
    if original is None:
        raise Refused("conflict")  # it has just been replaced
    with original:
        stored = files.add(token_hex(16), sql.now())
        made.append(stored)
        stored.path = files.storage().save(stored.path, File(original))
    return entry.model_copy(update={"key": stored.key})
