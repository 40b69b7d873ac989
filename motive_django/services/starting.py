"""Starting an instance."""

from collections.abc import Mapping
from secrets import token_hex
from typing import Any, TypeVar
from uuid import UUID, uuid4

from motive_django.chart import codec, columns, registry
from motive_django.chart.actors import SYSTEM, Actor, Ref
from motive_django.chart.errors import Refused
from motive_django.chart.machine import Machine
from motive_django.chart.pure import unborn
from motive_django.chart.run import Run
from motive_django.chart.snapshot import Snapshot
from motive_django.chart.states import Chart
from motive_django.chart.values import Context
from motive_django.chart.work import has_parameter
from motive_django.conf import config
from motive_django.services import access, requests, visits
from motive_django.services.commit import commit
from motive_django.services.requests import Fields, Request, RequestId
from motive_django.services.visits import Visit
from motive_django.stores import Head, heads, snapshot_store, sql, subjects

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
    machine, actor = registry.use(chart), access.who(actor)
    owner = actor if owner is None else access.who(owner)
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
        with visits.atomic():
            if actor is not SYSTEM and _asks_for_the_row(machine):
                _require_row(machine, key["id"], actor)
            visit, run = conceive(machine, key, owner, actor)
            columns.require_unstarted(machine, visit.subject())
            requests.apply_fields(run, request)
            run.take(machine.opening)
            return commit(visit, run, request)
    except Refused as refusal:
        head = snapshot_store().read(key) if request.id else None
        if head is None or not access.sees(machine, head, actor):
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


def conceive(machine: Machine, key: Mapping[str, Any], owner: Actor, actor: Actor) -> tuple[Visit, Run]:
    """A visit to an instance that has no row yet, inside `atomic`. Committing it inserts one."""
    subject = machine.chart.subject
    row = subjects.read(subject, key["id"], lock="wait") if subject else None
    if subject and row is None:
        raise Refused("not-found")
    full = actor is not SYSTEM and heads.count_unfinished(machine.name, owner.key) >= config().MAX_DRAFTS
    if full:
        raise Refused("conflict" if heads.id_of(key) else "too-many-drafts")
    origin = unborn(machine, id=key["id"], ref=Ref(token_hex(16)), owner=owner)
    head = Head(
        number=0, chart=machine.name, id=origin.id, scope=key["scope"], owner=owner.key, ref=origin.ref,
        version=machine.version, state="", memory="", context="", position=0, token="", done=False,
        committed=False, kept=False, subject_value=None, mailed=False, parked=None, quarantined=None, mail_due=None,
        timer_due=None, claim_due=None, prune_due=None, now=sql.now(),
    )  # fmt: skip
    visit = Visit(machine, head, row)
    return visit, Run(machine, origin, actor, head.now, visit)


def _new_id(request: Request, owner: Actor) -> UUID:
    # A retry comes to the same id, so the unique key finds the instance that its original made.
    return UUID(codec.fingerprint(request.actor.key, owner.key, request.id)) if request.id else uuid4()
