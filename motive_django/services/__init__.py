"""The use cases: the only code that opens transactions or decides to write."""

from asgiref.sync import sync_to_async

from motive_django.services import ops
from motive_django.services.advancing import advance
from motive_django.services.discarding import discard
from motive_django.services.enqueuing import enqueue
from motive_django.services.once import run_once
from motive_django.services.readiness import await_ready
from motive_django.services.reading import Status, commands, history, inbox, instances, load, snapshots, status
from motive_django.services.saving import autosave
from motive_django.services.sending import send
from motive_django.services.starting import start

# Django has no async transactions, so each twin runs its service on a thread, whole: cancelling the
# caller cannot cut a step short.
astart = sync_to_async(start)
aload = sync_to_async(load)
aautosave = sync_to_async(autosave)
aadvance = sync_to_async(advance)
asend = sync_to_async(send)
aenqueue = sync_to_async(enqueue)
adiscard = sync_to_async(discard)
ahistory = sync_to_async(history)
acommands = sync_to_async(commands)
ainstances = sync_to_async(instances)
ainbox = sync_to_async(inbox)
astatus = sync_to_async(status)
arun_once = sync_to_async(run_once)
aawait_ready = sync_to_async(await_ready)

__all__ = [
    "Status", "aadvance", "aautosave", "aawait_ready", "acommands", "adiscard", "advance", "aenqueue",
    "ahistory", "ainbox", "ainstances", "aload", "arun_once", "asend", "astart", "astatus", "autosave",
    "await_ready", "commands", "discard", "enqueue", "history", "inbox", "instances", "load", "ops",
    "run_once", "send", "snapshots", "start", "status",
]  # fmt: skip
