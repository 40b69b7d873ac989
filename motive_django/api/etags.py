"""The ETag of a GET: the token, and a hash of all that can change the answer while the token stays."""

from hashlib import sha256
from typing import Any

from motive_django.chart.definition import ROLE, Actor, Snapshot
from motive_django.chart.errors import ChartError
from motive_django.services.step.loaded import LoadedInstance
from motive_django.web import as_json


def etag(found: Snapshot[Any], commands: list[dict[str, Any]], actor: Actor) -> str:
    of_instance = found.version, found.hold, found.title, found.owner.key, found.tenant and found.tenant.key
    of_caller = commands, actor.key, sorted(actor.held(ROLE))
    digest = sha256(repr((of_instance, *of_caller)).encode()).hexdigest()
    return f'"{found.token}.{digest[:16]}"'


def from_head(instance: LoadedInstance, actor: Actor) -> str | None:
    """The ETag of an instance that was read without its context. None if a command's rule or guard may need that."""
    head, machine = instance.head, instance.machine
    if head.version != machine.version:
        return None
    try:
        config = machine.config(tuple(head.state.split(",")), ())
    except ChartError:
        return None
    edges = [edge for command in config.commands for edge in config.candidates(command)]
    has_rules = any(edge.rules for edge in edges)
    has_guards = any(kind != "validate" for edge in edges for kind, _, _ in edge.conditions)
    if has_rules or has_guards:
        return None
    found = Snapshot(
        head.chart, head.version, config.state, None,
        token=head.token, hold=instance.hold, title=head.title, **instance.identity,
    )  # fmt: skip
    return etag(found, as_json.commands(machine, found, actor), actor)
