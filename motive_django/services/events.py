"""Starting an instance."""

from datetime import datetime
from typing import Any, TypeVar
from uuid import UUID, uuid4

from motive_django.chart import codec, registry
from motive_django.chart.compiler import columns
from motive_django.chart.compiler.machine import Machine
from motive_django.chart.definition.actors import SYSTEM, Actor, Ref
from motive_django.chart.definition.functions import has_parameter
from motive_django.chart.definition.snapshot import Snapshot
from motive_django.chart.definition.states import Chart
from motive_django.chart.definition.values import Context, Event
from motive_django.chart.errors import Refused
from motive_django.services.step import access, locking, requests, state_rows
from motive_django.services.step.commit import commit
from motive_django.services.step.locking import LoadedInstance, new_instance
from motive_django.services.step.mailbox import add_message, lock_for_write
from motive_django.services.step.requests import Fields, Request, RequestId
from motive_django.stores import claim_store, snapshot_store, subjects

C = TypeVar("C", bound=Context)


def start(
    chart: type[Chart[C]],
    id: access.Id | None = None,
    *,
    actor: Any,
    context: Fields = None,
    request_id: RequestId = None,
    owner: Any = None,
) -> Snapshot[C]:
    """Start an instance. SYSTEM may name an `owner`, to start it on a person's behalf."""
    machine, actor = registry.use(chart), access.as_actor(actor)
    owner = actor if owner is None else access.as_actor(owner)
    if actor is not SYSTEM:
        if owner != actor or (machine.shared and not _may_start(machine, actor)):
            raise Refused("forbidden")
        if machine.shared and not chart.subject:
            id = None  # or one person could take, or probe for, the ids of others
    request = Request("start", actor, fields=requests.fields_of(context)).identified(request_id)
    if isinstance(id, Ref):
        raise Refused("malformed", errors={"id": "A ref names an instance that exists. Give an id."})
    key = access.key_of(machine, _new_id(request, owner) if id is None else id, owner)
    try:
        with locking.atomic():
            if actor is not SYSTEM and _asks_for_the_row(machine):
                _require_row(machine, key["id"], actor)
            instance, run = new_instance(machine, key, owner, actor)
            columns.require_unstarted(machine, instance.subject())
            requests.apply_fields(run, request)
            run.take(machine.opening)
            return commit(instance, run, request)
    except Refused as refusal:
        head = snapshot_store().read(key) if request.id else None
        if head is None or not access.can_see(machine, head, actor):
            raise
        return requests.replay(machine, key, request, refusal)


def _asks_for_the_row(machine: Machine) -> bool:
    return bool(machine.chart.can_start) and has_parameter(machine.chart.can_start, "row")


def _may_start(machine: Machine, actor: Actor) -> bool:
    """What can be told without the row. A rule that never sees it cannot know whose it is."""
    rule, subject = machine.chart.can_start, machine.chart.subject
    if _asks_for_the_row(machine):
        return True
    if subject:
        meta = subjects.model_of(subject)._meta
        if not (actor.user and actor.user.has_perm(f"{meta.app_label}.change_{meta.model_name}")):
            return False
    return bool(rule and rule(actor))


def _require_row(machine: Machine, id: str, actor: Actor) -> None:
    """A row that is missing gets the same answer as somebody else's."""
    subject = machine.chart.subject
    row = subject and subjects.read(subject, id, lock="wait")
    if row is None or not machine.chart.can_start(actor, row=row):
        raise Refused("forbidden")


def _new_id(request: Request, owner: Actor) -> UUID:
    # A retry comes to the same id, so the unique key finds the instance that its original made.
    return UUID(codec.fingerprint(request.actor.key, owner.key, request.id)) if request.id else uuid4()


def advance(
    chart: type[Chart[C]],
    id: access.Id,
    event: Event,
    *,
    actor: Any,
    context: Fields = None,
    token: str | None = None,
    request_id: RequestId = None,
) -> Snapshot[C]:
    """Fold an event into the instance, and commit the head, a diary row and the intents together."""
    machine, actor = registry.use(chart), access.as_actor(actor)
    key = access.key_of(machine, id, actor)
    request = requests.of_event(machine, event, actor, context).identified(request_id)
    try:
        with lock_for_write(machine, key, actor) as instance:
            instance.require_writable()
            instance.require_token(token)
            run = instance.run(actor)
            requests.apply_fields(run, request)
            run.fire(request.event)
            return commit(instance, run, request)
    except Refused as refusal:
        return requests.replay(machine, key, request, refusal)


def enqueue(
    chart: type[Chart[Any]],
    id: access.Id,
    event: Event,
    *,
    actor: Any,
    request_id: RequestId = None,
    at: datetime | None = None,
) -> bool:
    """Put an event in the instance's mailbox, due now or `at`. False means that this was a retry."""
    machine, actor = registry.use(chart), access.as_actor(actor)
    key = access.key_of(machine, id, actor)
    request = requests.of_event(machine, event, actor).identified(request_id)
    try:
        due = None if at is None else state_rows.in_utc(at)
    except ValueError as error:
        raise Refused("malformed", errors={"at": str(error)}) from error
    with locking.atomic():
        instance = locking.lock(machine, key, actor)
        head = instance.head
        if head.version > machine.version:
            raise Refused("version-mismatch")
        if requests.is_retry(instance, request) or _is_being_sent(instance, request):
            return False
        edges = [edge for edge in machine.edges if edge.trigger is type(event) and not edge.effect]
        if not edges and any(edge.trigger is type(event) for edge in machine.edges):
            raise Refused("effect-bound")
        if actor is not SYSTEM and actor.key != head.owner and not any(edge.rules for edge in edges):
            raise Refused("forbidden")
        add_message(instance, request, due or head.now)
    return True


def _is_being_sent(instance: LoadedInstance, request: Request) -> bool:
    """A message under the id of an open claim would keep that claim's step from ever committing."""
    claim = claim_store().unspent(instance.head.number) if request.id and instance.head.claim_due else None
    return claim is not None and claim.request_id == request.id
