"""What a project writes its charts with: states, transitions, values, handlers and effects."""

from motive_django.chart.definition.actors import GROUP, ROLE, SYSTEM, USER, Actor, Ref, Role
from motive_django.chart.definition.effects import Call, Effect
from motive_django.chart.definition.files import Attachment, Files, file_fields
from motive_django.chart.definition.functions import FOREVER, name_of
from motive_django.chart.definition.snapshot import Snapshot
from motive_django.chart.definition.states import C, Chart, Subject
from motive_django.chart.definition.step import Step
from motive_django.chart.definition.values import Command, Context, Event, Intent, deep_copy
