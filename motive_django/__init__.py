"""Durable, typed statecharts for Django. Importing this package does not import Django."""

from motive_django.chart.actors import SYSTEM, Actor, Ref
from motive_django.chart.errors import ChartError, EffectDeclined, EffectFailed, Invalid, MotiveError, Refused
from motive_django.chart.files import Attachment, Files, files
from motive_django.chart.pure import Outcome, begin, fold
from motive_django.chart.snapshot import Snapshot
from motive_django.chart.states import Chart, Final, History, Parallel, State, Subject
from motive_django.chart.step import Step, assigned
from motive_django.chart.transitions import after, always, assign, done, emit, in_transaction, on, raise_event
from motive_django.chart.values import Command, Context, Event, Intent
from motive_django.chart.work import Call, Delivery, activity, effect, handler

__all__ = [
    "SYSTEM",
    "Actor",
    "Attachment",
    "Call",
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
    "Ref",
    "Refused",
    "Snapshot",
    "State",
    "Step",
    "Subject",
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
]  # fmt: skip
