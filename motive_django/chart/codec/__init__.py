"""Typed values and their JSON: building, storing, comparing and sending them."""

from motive_django.chart.codec.browser import SAFE_INTEGER, for_browser, from_browser, may_round
from motive_django.chart.codec.building import build, defaults, held, replace
from motive_django.chart.codec.comparing import fingerprint, same
from motive_django.chart.codec.members import plain, plain_field
from motive_django.chart.codec.parsing import build_from_parsed, parse
from motive_django.chart.codec.refusals import MAX_ERRORS, Path, dotted
from motive_django.chart.codec.storing import dump, encode, restore

__all__ = [
    "MAX_ERRORS",
    "SAFE_INTEGER",
    "Path",
    "build",
    "build_from_parsed",
    "defaults",
    "dotted",
    "dump",
    "encode",
    "fingerprint",
    "for_browser",
    "from_browser",
    "held",
    "may_round",
    "parse",
    "plain",
    "plain_field",
    "replace",
    "restore",
    "same",
]
