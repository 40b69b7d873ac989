"""A site that is traced as a real one would be. Each of its processes appends its spans to the file in SPANS."""

import os

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from tests.settings import *  # noqa: F403
from tests.settings import INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "tests.tracing"]
ROOT_URLCONF = "tests.tracing.charts"

_file = open(os.environ["SPANS"], "a")  # noqa: SIM115
_provider = TracerProvider()
_provider.add_span_processor(
    SimpleSpanProcessor(ConsoleSpanExporter(out=_file, formatter=lambda span: span.to_json(None) + "\n"))
)
trace.set_tracer_provider(_provider)
