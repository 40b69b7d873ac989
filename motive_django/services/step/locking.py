"""Reading and locking an instance, and what a write can then ask of it."""

import json
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from functools import wraps
from secrets import token_hex
from typing import Any, ParamSpec, TypeVar

from django.db import InterfaceError, OperationalError, transaction

from motive_django import locales, signals
from motive_django.chart import registry
from motive_django.chart.compiler import Configuration, Machine, columns
from motive_django.chart.definition import ROLE, SYSTEM, Actor, Chart, Ref, Role, Snapshot, Subject
from motive_django.chart.definition.family import KnownChild
from motive_django.chart.definition.step import Host, Standing
from motive_django.chart.definition.submissions import Reader, StoredSubmission
from motive_django.chart.errors import Refused, gettext_noop
from motive_django.chart.fold import upgrades
from motive_django.chart.fold.hidden_errors import conceal
from motive_django.chart.fold.pure import initial_snapshot
from motive_django.chart.fold.rehearsal import Option, OptionsRun
from motive_django.chart.fold.run import Run, only_editors
from motive_django.conf import get_settings
from motive_django.services.step import access, reporting, submissions
from motive_django.stores import Head, children, files, instances, outbox, participants, snapshot_store, sql
from motive_django.stores.host import subjects
from motive_django.stores.host.subject_rows import SubjectRow
from motive_django.stores.ports import Lock
from motive_django.stores.queries import live_rows

OUTAGES = (OperationalError, InterfaceError)
SERIALIZATION_FAILURE, DEADLOCK = "40001", "40P01"  # PostgreSQL's codes for a transaction that may be tried again
RETRIES = 20  # one of the rivals wins each round, so this serves a crowd on one instance
FIRST_PAUSE, LONGEST_PAUSE = 0.005, 0.2  # in seconds, before a retry

P = ParamSpec("P")
T = TypeVar("T")


class RowIsLocked(Refused):
    """Another transaction holds a row for which a step must not wait. Like an outage, it costs no attempt."""

    def __init__(self) -> None:
        super().__init__("conflict", gettext_noop("Something that this needs is being changed. Try again shortly."))


class LostRace(RowIsLocked, OperationalError):
    """The database undid a transaction in favour of another. A caller sees a refusal, and a worker an outage."""


@contextmanager
def atomic() -> Iterator[None]:
    """A transaction, or a savepoint, that is going to write."""
    has_ended = False
    try:
        with sql.atomic():
            yield
            has_ended = True
    except LostRace as error:
        if has_ended:  # it comes from an on_commit callback, and what was committed must not be repeated
            raise RowIsLocked from error
        raise
    except OperationalError as error:
        code = getattr(error.__cause__, "sqlstate", None)
        if has_ended or code not in (SERIALIZATION_FAILURE, DEADLOCK):
            raise
        if code == DEADLOCK:  # some code takes its locks in another order, which a retry must not hide
            reporting.log.warning("A transaction was undone to end a deadlock.", exc_info=error)
        raise LostRace from error


def retried(service: Callable[P, T]) -> Callable[P, T]:
    """Run a service again if it loses a race, as it does at REPEATABLE READ whenever it had to wait for a lock."""

    @wraps(service)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        for attempt in range(RETRIES):
            try:
                return service(*args, **kwargs)
            except LostRace:
                if sql.connection().in_atomic_block:  # the caller's transaction would see the same old rows again
                    raise
            time.sleep(random.uniform(0, min(FIRST_PAUSE * 2**attempt, LONGEST_PAUSE)))
        raise RowIsLocked

    return run


@contextmanager
def unless_deleted() -> Iterator[None]:
    """Skip the rest of a block whose instance is gone. Any other refusal is raised."""
    try:
        yield
    except Refused as refusal:
        if refusal.code != "not-found":
            raise


class DatabaseHost(Host):
    """What rules and actions can ask of the database about one instance."""

    outages = OUTAGES

    def __init__(
        self, machine: Machine | None, id: str, ref: str, owner: str, tenant: str | None, row: SubjectRow | None = None
    ) -> None:
        self._machine, self._id, self._ref, self._owner, self._tenant, self._row = machine, id, ref, owner, tenant, row
        self._standings: dict[str, Standing] = {}

    @classmethod
    def of(cls, machine: Machine, snapshot: Snapshot[Any]) -> "DatabaseHost":
        tenant = snapshot.tenant.key if snapshot.tenant else None
        return DatabaseHost(machine, snapshot.id, snapshot.ref, snapshot.owner.key, tenant)

    @property
    def machine(self) -> Machine:
        if self._machine is None:
            raise Refused("draft-unreadable", "The chart of this instance is not registered.")
        return self._machine

    def now(self) -> datetime:
        return sql.now()

    @property
    def row(self) -> SubjectRow | None:
        if self._row is None and (subject := self.machine.chart.subject):
            self._row = SubjectRow(subject, self._id)
        return self._row

    def subject(self) -> Any:
        return self.row and self.row.get()

    def standing(self, actor: Actor) -> Standing:
        if actor.key not in self._standings:
            self._standings[actor.key] = access.standing_of(
                self.machine, self._ref, self._owner, self._tenant, actor, self._still_names
            )
        return self._standings[actor.key]

    def _still_names(self, fn: Any, actor: Actor) -> bool:
        """With no snapshot to ask about, what is stored holds."""
        return True

    def is_owned_by(self, actor: Actor) -> bool:
        """This needs no query."""
        return actor.key == self._owner and access.is_admitted(self.machine, self._tenant, actor)

    def is_editable_by(self, actor: Actor) -> bool:
        return self.is_owned_by(actor) or (bool(self.machine.chart.editors) and self.standing(actor).edits)

    def authors(self) -> list[str]:
        return participants.authors(self._ref) if self.machine.shared else []

    def parent(self) -> Ref | None:
        head = self._head()
        return Ref(head.parent) if head and head.parent else None

    def notes(self) -> dict[str, Any]:
        head = self._head()
        with suppress(ValueError):  # they are sealed with the context, which is being replaced if it is unreadable
            return dict(json.loads(snapshot_store().unseal(head.notes))) if head and head.notes else {}
        return {}

    def locale(self) -> list[Any]:
        return locales.current()

    def reader(self) -> Reader:
        return locales.CurrentReader()

    def latest_submissions(self) -> list[StoredSubmission]:
        head = self._head()
        return submissions.read(head, max((head.submitted or 0) - 2, 0)) if head else []

    def open_file(self, key: str) -> Any:
        head = self._head()
        if head is None or (file := files.open_held(head.number, key)) is None:
            raise FileNotFoundError("The instance no longer has this attachment.")
        return file

    def _head(self) -> Head | None:
        return snapshot_store().read({"ref": self._ref})

    def children(self, state: str) -> list[KnownChild]:
        return children.of_state(self._ref, *self.stored_names((state,)))

    def stored_names(self, states: tuple[str, ...]) -> tuple[str, ...]:
        head = self._head() if self.machine.version > 1 else None
        return LoadedInstance(self.machine, head).stored_names(states) if head else states

    def earlier_children(self, chart: str) -> Mapping[str, Ref]:
        has_subject = chart in registry.charts and registry.charts[chart].subject
        return children.of_chart(self._ref, chart) if has_subject else {}


class LoadedInstance(DatabaseHost):
    def __init__(
        self, machine: Machine | None, head: Head, row: SubjectRow | None = None, *, is_new: bool = False
    ) -> None:
        super().__init__(machine, head.id, head.ref, head.owner, head.tenant, row)
        self.head = head
        self.is_new = is_new  # it has no row yet, so committing it inserts one
        self.content: Snapshot[Any] | None = None
        self.loaded_at = time.time_ns()  # where the span of its step begins

    @property
    def hold(self) -> str | None:
        head = self.head
        if head.quarantined == "message":
            return "quarantined"
        return "parked" if head.parked else "effect-in-progress" if head.claim_due else None

    @property
    def snapshot(self) -> Snapshot[Any]:
        """The head as the present chart reads it: upgraded, and validated."""
        if self.content is None:
            head, machine = self.head, self.machine
            config, context = restore(machine, head.version, head.state, head.memory, head.context)
            self.content = Snapshot(
                head.chart, machine.version, config.state, context, config.memory, config.done,
                head.position, head.id, Ref(head.ref), Actor.from_key(head.owner), head.token, False, self.hold,
                Role(head.tenant) if head.tenant else None, head.title, False, unsealed_checks(head),
            )  # fmt: skip
        return self.content

    @property
    def config(self) -> Configuration:
        return self.machine.config(self.snapshot.state, self.snapshot.memory)

    @property
    def version(self) -> int:
        """Of the chart in this process, if it has that."""
        return self._machine.version if self._machine else self.head.version

    @property
    def identity(self) -> dict[str, Any]:
        """The fields of its snapshot that do not depend on the content being readable."""
        head = self.head
        tenant = Role(head.tenant) if head.tenant else None
        return {"id": head.id, "ref": Ref(head.ref), "owner": Actor.from_key(head.owner), "tenant": tenant}

    def _head(self) -> Head:
        return self.head

    def _still_names(self, fn: Any, actor: Actor) -> bool:
        """A deploy, or a change to the project's own rows, may have changed the answer since it was stored."""
        if not self.head.context:  # it was left out, since the caller asks only whether the instance has changed
            return True
        try:
            named = self.run(SYSTEM).people(fn)
        except Refused:  # the context is unreadable, or the function fails on half-typed input
            return True
        return actor.is_among(named)

    def is_seen_by(self, actor: Actor) -> bool:
        if self.head.chart != self.machine.name:
            return False
        return self.is_owned_by(actor) or access.can_see_all(self.machine, actor) or self.standing(actor).sees

    def require_editor(self, actor: Actor) -> None:
        if actor is not SYSTEM and not self.is_editable_by(actor):
            raise only_editors(self.machine)

    def stored_names(self, states: tuple[str, ...]) -> tuple[str, ...]:
        if self.head.version < self.machine.version:
            with suppress(Refused):  # a repair may be replacing a snapshot that cannot be read
                before = {new: old for old, new in self.successors(self.config).items()}
                return tuple(before.get(state, state) for state in states)
        return states

    def successors(self, config: Configuration) -> dict[str, str | None]:
        """Map each state that has rows, but is not active after an upgrade, to the one that takes them over, if any."""
        head, context = self.head, snapshot_store().unseal(self.head.context)
        return upgrades.successors(config, head.version, head.state.split(","), context, live_rows.labels(head.number))

    def run(self, actor: Actor) -> Run:
        return Run(self.machine, self.snapshot, actor, self.head.now, self)

    def require_writable(self) -> None:
        snapshot, head = self.snapshot, self.head
        if snapshot.hold:
            raise Refused(snapshot.hold)
        if head.timer_due and head.timer_due <= head.now:
            if outbox.due_effect(head.number).exists():
                raise Refused("effect-in-progress")
            # A due timer comes first even when it cannot be applied, or a failing one would let the click by.
            raise Refused("internal-error") from RuntimeError(f"A due timer of {head.ref} could not be applied.")

    def require_token(self, token: str | None) -> None:
        if token is not None and token != self.head.token:
            raise Refused("conflict", snapshot=self.snapshot)

    def mark(self, **values: Any) -> None:
        """Change bookkeeping columns. The content, and so the token, stay as they are."""
        instances.update(self.head.number, values)
        self.head = self.head._replace(**{name: v for name, v in values.items() if name in Head._fields})
        self.content = self.content and self.content._replace(hold=self.hold, title=self.head.title)
        if "people" in values:
            self._standings.clear()

    def save_notes(self, notes: dict[str, Any]) -> None:
        self.mark(notes=sealed_notes(notes))

    def record(self, kind: str, why: BaseException | str, **more: Any) -> None:
        reporting.record(self.head.chart, self.head.ref, kind, why, **more)

    def park(self, reason: str, why: BaseException | str, target: str = "") -> None:
        self.record("parked", why, target=target, is_stuck=reason != "paused")
        if not self.head.parked:
            self.mark(parked=reason)
            reporting.announce(signals.instance_parked, self.head.chart, ref=self.head.ref, reason=reason)

    def subject_changed(self) -> bool:
        """Whether the subject's state column holds neither what the chart last wrote, nor what it would write now."""
        row, written = self.row, self.head.subject_value
        if not (row and row.subject.state_field and row.exists()):
            return False
        value = row.state()
        if column_text(value) == written:
            return False
        try:
            config = self.config
        except Refused:
            return written is not None and self.head.version <= self.machine.version
        if written is None:
            # Release 0.1 did not note the value, and the mapping may have changed since. Only another state's tells.
            return self.head.state != value and columns.names_another_state(config, value)
        return bool(value != config.column)

    def park_if_subject_changed(self) -> bool:
        if self.head.parked or self.head.done or not self.subject_changed():
            return False
        self.park("subject", "The state column of its subject was changed without the chart, as by QuerySet.update.")
        return True


def restore(machine: Machine, version: int, state: str, memory: str, sealed: str) -> tuple[Any, Any]:
    """The configuration and the context that the present chart makes of stored content."""
    if version > machine.version:
        raise Refused("version-mismatch")
    try:
        text = snapshot_store().unseal(sealed)
    except ValueError as error:
        raise Refused("draft-unreadable") from error
    try:
        if version == machine.version and not memory:
            return machine.config(tuple(state.split(",")), ()), machine.read_context(text)
        return upgrades.restore(machine, version, tuple(state.split(",")), memory, text)
    except OUTAGES:
        raise
    except Exception as error:
        raise Refused("draft-unreadable") from conceal(error, machine.hidden)


def unsealed_checks(head: Head) -> str:
    try:
        return snapshot_store().unseal(head.checks) if head.checks else ""
    except ValueError as error:
        raise Refused("draft-unreadable") from error


def sealed_notes(notes: dict[str, Any]) -> str | None:
    return snapshot_store().seal(json.dumps(notes, default=str)) if notes else None


def column_text(value: object) -> str:
    return json.dumps(value, default=str)


def is_in_callers_transaction() -> bool:
    """Whether the caller's own rollback would undo what is committed now."""
    db = sql.connection()
    if not db.in_atomic_block:
        return not db.get_autocommit()
    try:
        # A durable block refuses to open in any transaction but those of a TestCase.
        with transaction.atomic(using=db.alias, savepoint=False, durable=True):
            return False
    except RuntimeError:
        return True


def read(machine: Machine, key: access.Key, actor: Actor, *, context: bool = True) -> LoadedInstance:
    """Read an instance without locking it. If its `context` is left out, it has no snapshot."""
    head = snapshot_store().read(key) if context else instances.read_without_context(key)
    if head is None or not (instance := LoadedInstance(machine, head)).is_seen_by(actor):
        raise Refused("not-found")
    return instance


def lock(machine: Machine | None, key: access.Key, actor: Actor = SYSTEM, mode: Lock = "wait") -> LoadedInstance:
    """Lock an instance, inside `atomic`. The subject goes first, as it does in a host's own view."""
    if machine and machine.shared and actor is not SYSTEM:
        actor.held(ROLE)  # ROLES may be slow, so it is asked before anything is locked
    if machine and machine.chart.subject:
        head, row = _lock_with_subject(machine.chart.subject, key, mode)
    else:
        head, row = snapshot_store().read(key, mode), None
    instance = head and LoadedInstance(machine, head, row)
    if not instance or (machine and not instance.is_seen_by(actor)):
        raise Refused("not-found")
    reporting.crash_point("after_lock")
    return instance


def _lock_with_subject(subject: Subject, key: access.Key, mode: Lock) -> tuple[Head | None, SubjectRow | None]:
    if not (id := key.get("id") or instances.id_of(key)):
        return None, None
    row = SubjectRow(subject, id)
    with nullcontext() if mode == "skip" else sql.together():
        row.lock(mode)
        if mode == "skip" and not row.exists() and subjects.read(subject, id, lock=None):
            return None, None  # someone else holds it
        return snapshot_store().read(key, mode), row


def lock_any(key: access.Key) -> LoadedInstance:
    """Lock an instance of any chart, registered or not."""
    head = snapshot_store().read(key)
    return lock(registry.find(head.chart) if head else None, key)


def new_instance(
    machine: Machine, key: Mapping[str, Any], owner: Actor, actor: Actor, tenant: object = None
) -> tuple[LoadedInstance, Run]:
    """An instance that has no row yet. Call this inside `atomic`; committing the run inserts the row."""
    subject, role = machine.chart.subject, access.require_tenant(machine, tenant)
    access.require_may_start(machine, key["id"], actor, role)
    row = subjects.read(subject, key["id"], lock="wait") if subject else None
    if subject and row is None:
        raise Refused("not-found")
    count, now = (None, sql.now()) if actor is SYSTEM else instances.count_unfinished(machine.name, owner.key)
    # A taken id is refused as that, by the commit.
    if count is not None and count >= get_settings().MAX_DRAFTS and not instances.id_of(key):
        raise Refused("too-many-drafts")
    return blank_instance(machine, key, Ref(token_hex(16)), owner, actor, now, row, role.key if role else None)


def blank_instance(
    machine: Machine,
    key: Mapping[str, Any],
    ref: Ref,
    owner: Actor,
    actor: Actor,
    now: datetime,
    row: Any,
    tenant: str | None,
    parent: Head | None = None,
) -> tuple[LoadedInstance, Run]:
    origin = initial_snapshot(
        machine, id=key["id"], ref=ref, owner=owner.lasting(), tenant=Role(tenant) if tenant else None
    )
    head = Head(
        number=0, chart=machine.name, id=origin.id, scope=key["scope"], owner=owner.key, ref=ref,
        parent=parent and parent.ref, version=machine.version, state="", memory="", context="", position=0, token="",
        done=False, committed=False, kept=bool(parent), subject_value=None, mailed=False, deferring=None, parked=None,
        quarantined=None, mail_due=None, timer_due=None, claim_due=None, prune_due=None, now=now,
        tenant=tenant, title=None, people=None, projected=None, notes=None, uncounted_since=None, had_hidden=None,
        checks=None, submitted=None,
    )  # fmt: skip
    subject = machine.chart.subject
    instance = LoadedInstance(machine, head, SubjectRow(subject, head.id, row) if subject else None, is_new=True)
    return instance, Run(machine, origin, actor, now, instance)


def commands_of(chart: type[Chart[Any]], snapshot: Snapshot[Any], actor: Any) -> list[Option]:
    """`commands`, for a snapshot that the caller already has."""
    machine = registry.use(chart)
    return OptionsRun(
        machine, snapshot, Actor.of(actor).for_one_call(), None, DatabaseHost.of(machine, snapshot)
    ).options()
