"""What leaves the server. Hidden fields, receipts and the payloads of trusted events do not."""

from typing import Any

from django.utils.translation import gettext

from motive_django.chart.codec import for_browser, may_round
from motive_django.chart.compiler.machine import Machine
from motive_django.chart.definition.actors import Actor
from motive_django.chart.definition.snapshot import Snapshot
from motive_django.chart.errors import printable
from motive_django.services import reading
from motive_django.services.step import locking


def snapshot(machine: Machine, found: Snapshot[Any], actor: Actor | None = None) -> dict[str, Any]:
    """With an actor, the answer holds that actor's `commands`."""
    # round_trip leaves out computed fields, which could be made of hidden ones.
    context = found.context.model_dump(mode="json", by_alias=False, round_trip=True)
    for name in machine.hidden:  # not by `exclude`, which a context's own serializer can ignore
        context.pop(name, None)
    answer = {
        "chart": found.chart,
        "version": found.version,
        "id": found.id,
        "ref": found.ref,
        "owner": found.owner.key,
        "state": list(found.state),
        "context": for_browser(context) if may_round(context) else context,
        "position": found.position,
        "token": found.token,
        "done": found.done,
        "replayed": found.replayed,
    }
    if actor:
        answer["commands"] = [
            {**vars(option), "reason": option.reason and gettext(printable(option.reason))}
            for option in locking.commands_of(machine.chart, found, actor)
        ]
    return answer


def entry(machine: Machine, step: reading.Entry, actor: Actor) -> dict[str, Any]:
    data = {name: value for name, value in step.payload.items() if name not in machine.hidden}
    # An action can copy a command's data into a hidden field of any name, so only its sender may read it.
    is_private = step.trusted or (machine.hidden and step.actor != actor)
    return {
        "position": step.position,
        "event": step.event,
        "data": None if is_private else for_browser(data),
        "actor": step.actor.key,
        "request_id": step.request_id if step.actor == actor else None,
        "from_state": list(step.from_state),
        "to_state": list(step.to_state),
        "at": step.at.isoformat(),
    }
