"""Durable, typed statecharts for Django. Importing this package does not import Django."""

from motive_django.chart.definition.actors import SYSTEM, Actor, Ref, Role
from motive_django.chart.definition.effects import Call, effect
from motive_django.chart.definition.family import spawn
from motive_django.chart.definition.files import Attachment, Files, files
from motive_django.chart.definition.handlers import Delivery, activity, handler
from motive_django.chart.definition.snapshot import Snapshot
from motive_django.chart.definition.states import Chart, Final, History, Parallel, Projection, State, Subject
from motive_django.chart.definition.step import Step, assigned
from motive_django.chart.definition.submissions import Answer, Change, Submission
from motive_django.chart.definition.transitions import (
    after,
    always,
    assign,
    done,
    emit,
    in_transaction,
    on,
    raise_event,
    tell,
    typed,
)
from motive_django.chart.definition.values import Command, Context, Event, Intent
from motive_django.chart.errors import ChartError, EffectDeclined, EffectFailed, Invalid, MotiveError, Refused
from motive_django.chart.fold.pure import Outcome, begin, fold

__all__ = [
    "SYSTEM",
    "Actor",
    "Answer",
    "Attachment",
    "Call",
    "Change",
    "Chart",
    "ChartError",
    "Command",
    "Context",
    "Delivery",
    "EffectDeclined",
    "EffectFailed",
    "Event",
    "Files",
    "Final",
    "History",
    "Intent",
    "Invalid",
    "MotiveError",
    "Outcome",
    "Parallel",
    "Projection",
    "Ref",
    "Refused",
    "Role",
    "Snapshot",
    "State",
    "Step",
    "Subject",
    "Submission",
    "activity",
    "after",
    "always",
    "assign",
    "assigned",
    "begin",
    "done",
    "effect",
    "emit",
    "files",
    "fold",
    "handler",
    "in_transaction",
    "on",
    "raise_event",
    "spawn",
    "tell",
    "typed",
]  # fmt: skip
