"""Spans for OpenTelemetry. This module is imported only if that is installed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from traceback import format_tb
from typing import Any, TypeVar

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import ProxyTracerProvider, Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from motive_django.chart.definition.functions import is_async
from motive_django.chart.errors import Refused
from motive_django.services.step import reporting
from motive_django.services.step.preparing import Write

T = TypeVar("T")

# The project's own propagator could also carry baggage, which may be personal and must not be stored.
PROPAGATOR = TraceContextTextMapPropagator()
HEADERS = ("traceparent", "tracestate")

is_paused = ContextVar("is_paused", default=False)


class OpenTelemetryTracer(reporting.Tracer):
    def __init__(self) -> None:
        self.provider: object = None

    def is_on(self) -> bool:
        """A project may set its provider at any time, such as after a worker has forked."""
        provider = trace.get_tracer_provider()
        if provider is not self.provider:
            self.spans = provider.get_tracer("motive_django")
            self.provider = provider
        return not isinstance(provider, ProxyTracerProvider)

    def current(self) -> str | None:
        return _to_text(trace.get_current_span())

    @contextmanager
    def paused(self) -> Iterator[None]:
        before = is_paused.set(True)
        try:
            yield
        finally:
            is_paused.reset(before)

    def save(self, save: Callable[[Sequence[Write]], T], writes: Sequence[Write]) -> T:
        if not self.is_on() or is_paused.get():
            return save(writes)
        with ExitStack() as stack:
            traced, spans = [], {}
            for write in writes:
                parent = _parent(write.request.trace_context if write.request else None)
                span = spans[write.head.ref] = self._step(stack, write, parent)
                descendants = []
                for child in write.descendants:  # each comes after its own parent
                    spans[child.head.ref] = self._step(stack, child, spans[str(child.head.parent)])
                    descendants.append(_caused_by(spans[child.head.ref], child))
                traced.append(_caused_by(span, write)._replace(descendants=descendants))
            if len(writes) == 1:  # otherwise the statements belong to no one step
                stack.enter_context(trace.use_span(span, record_exception=False, set_status_on_exception=False))
            return save(traced)

    def _step(self, stack: ExitStack, write: Write, parent: Span) -> Span:
        """Start the span of a write, which ends with the stack. An edit or a repair is no step, and has none."""
        if write.entry is None:
            return parent
        head, entry = write.head, write.entry
        attributes: dict[str, str | int] = {
            "motive.chart": head.chart,
            "motive.ref": str(head.ref),
            "motive.event": entry.event,
            "motive.position": entry.position,
            "motive.from_state": entry.from_state,
            "motive.to_state": entry.to_state,
        }
        span = self.spans.start_span(
            f"step {head.chart} {entry.event}",
            trace.set_span_in_context(parent),
            attributes=attributes,
            start_time=write.instance.loaded_at,
        )
        return stack.enter_context(_ending_step(span))

    def wrap(
        self, fn: Callable[[], Any], kind: str, name: str, call: Any, chart: str | None, trace_context: str | None
    ) -> Callable[[], Any]:
        if not self.is_on():
            return fn
        attributes = {"motive.key": call.key, "motive.attempt": call.attempt}
        if hasattr(call, "ref"):  # `run_once` has no instance
            attributes["motive.ref"] = str(call.ref)

        may_quote = not reporting.may_hide(chart)

        def span() -> Any:
            role = SpanKind.INTERNAL if kind == "effect" else SpanKind.CONSUMER
            parent = trace.set_span_in_context(_parent(trace_context))
            started = self.spans.start_span(f"{kind} {name}", parent, role, attributes)
            return trace.use_span(started, end_on_exit=True) if may_quote else _without_exception_text(started)

        def run() -> Any:
            with span():
                return fn()

        async def run_async() -> Any:
            with span():
                return await fn()

        return run_async if is_async(fn) else run


@contextmanager
def _ending_step(span: Span) -> Iterator[Span]:
    try:
        yield span
    except Exception as error:
        # Only a code or a class is recorded, since the text of a database's error can quote the context.
        code = error.code if isinstance(error, Refused) else type(error).__name__
        span.set_attribute("motive.refused", code)
        if not isinstance(error, Refused) or error.status >= 500:
            span.set_status(StatusCode.ERROR, code)
        raise
    finally:
        span.end()


@contextmanager
def _without_exception_text(span: Span) -> Iterator[None]:
    with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        try:
            yield
        except Exception as error:
            name, frames = type(error).__name__, "".join(format_tb(error.__traceback__))
            span.add_event("exception", {"exception.type": name, "exception.stacktrace": frames})
            span.set_status(StatusCode.ERROR, name)
            raise


def _caused_by(span: Span, write: Write) -> Write:
    """The write, with this span stored in all the work that it queues."""
    if not (write.intents or write.state_rows.messages):
        return write
    text = _to_text(span)
    intents = [row._replace(trace_context=text) for row in write.intents]
    messages = [row._replace(trace_context=text) for row in write.state_rows.messages]
    return write._replace(intents=intents, state_rows=write.state_rows._replace(messages=messages))


def _to_text(span: Span) -> str | None:
    headers: dict[str, str] = {}
    PROPAGATOR.inject(headers, trace.set_span_in_context(span))
    return " ".join(headers[name] for name in HEADERS if name in headers) or None


def _parent(trace_context: str | None) -> Span:
    """The stored span or, if there is none, the present one."""
    present = trace.get_current_span()
    if not trace_context or trace_context == _to_text(present):
        return present
    headers = dict(zip(HEADERS, trace_context.split(" ", 1), strict=False))
    return trace.get_current_span(PROPAGATOR.extract(headers, Context()))
