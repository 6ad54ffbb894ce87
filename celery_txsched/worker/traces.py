"""Giving each run a trace of its own, linked to the span that placed its schedule.

The spans are those that Sentry's and OpenTelemetry's Celery integrations open. Neither is imported unless the app has.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from datetime import datetime, timezone
from functools import cache, partial
from importlib import import_module
from typing import Any

from celery import signals

from celery_txsched.client.context import Occurrence
from celery_txsched.service.calls.carried import CONTEXT_HEADER, NESTED, SpanIds, marker_of, nested_in
from celery_txsched.service.calls.placer import sentry_span
from celery_txsched.service.ticket import header_of, step_of

# The run's task id, and for each library a function that describes the run's span, or returns False if it has none.
_undescribed: ContextVar[tuple[str, list[Callable[[], bool]]]] = ContextVar("txsched_spans")


def install() -> None:
    """Called once in each process of a worker, and for each run, since tracing may be set up later."""
    if any(_tracing_libraries()):
        _connect()


def run_traced(occurrence: Occurrence, request: dict[str, Any]) -> AbstractContextManager[None]:
    otel, sentry = _tracing_libraries()
    return nullcontext() if otel is None and sentry is None else _traced(occurrence, request, otel, sentry)


@contextmanager
def _traced(occurrence: Occurrence, request: dict[str, Any], otel: Any, sentry: Any) -> Iterator[None]:
    install()
    attributes = {
        "txsched.schedule_id": occurrence.schedule_id,
        "txsched.key": occurrence.key,
        "txsched.lateness": max((datetime.now(timezone.utc) - occurrence.due_at).total_seconds(), 0.0),
        **({} if occurrence.tenant is None else {"txsched.tenant": occurrence.tenant}),
    }
    # A retry has the run for its parent, and stays in its trace, unless beat had to send it again.
    is_from_beat = step_of(request) == (0, 0) or not request.get("parent_id")
    links = marker_of(header_of(request, CONTEXT_HEADER)).links if is_from_beat else {}
    describers: list[Callable[[], bool]] = []
    with ExitStack() as stack:
        if otel is not None:
            stack.enter_context(otel.use_span(otel.INVALID_SPAN))
            describers.append(partial(_describe_for_otel, otel, attributes, links.get("otel")))
            if is_from_beat:
                for name in import_module("opentelemetry.propagate").get_global_textmap().fields - {"baggage"}:
                    request.pop(name, None)
        if sentry is not None:
            stack.enter_context(sentry.isolation_scope()).set_new_propagation_context()
            describers.append(partial(_describe_for_sentry, sentry, attributes, links.get("sentry")))
            if is_from_beat:
                _leave_sentry_trace(request)
        stack.callback(_undescribed.reset, _undescribed.set((request["id"], describers)))
        yield


def _tracing_libraries() -> tuple[Any, Any]:
    """OpenTelemetry's module and Sentry's, each None unless the app uses it."""
    sentry = sys.modules.get("sentry_sdk")
    is_active = hasattr(sentry, "get_client") and sentry.get_client().is_active()  # type: ignore[union-attr]
    # OpenTelemetry's API alone is no sign: redis-py imports it.
    otel = sys.modules["opentelemetry.trace"] if "opentelemetry.instrumentation.celery" in sys.modules else None
    return otel, sentry if is_active else None


@cache
def _connect() -> None:
    # OpenTelemetry opens its span in task_prerun and closes it in task_postrun. Whether its receivers are called
    # before ours or after, the span is open for one of our two.
    signals.task_prerun.connect(_describe)
    signals.task_postrun.connect(_describe)


def _describe(task_id: str, **_: Any) -> None:
    run_id, describers = _undescribed.get(("", []))
    if task_id == run_id:
        describers[:] = [describe for describe in describers if not describe()]


def _describe_for_otel(otel: Any, attributes: dict[str, Any], link: SpanIds | None) -> bool:
    span = otel.get_current_span()
    if not span.is_recording():
        return False
    span.set_attributes(attributes)
    if link is not None:
        span.add_link(otel.SpanContext(int(link[0], 16), int(link[1], 16), True, otel.TraceFlags(link[2])))
    return True


def _leave_sentry_trace(request: dict[str, Any]) -> None:
    request.pop("sentry-trace", None)
    if nested := nested_in(request):
        nested = request[NESTED] = dict(nested)
        nested.pop("sentry-trace", None)
        items = str(nested.pop("baggage", "")).split(",")
        if others := ",".join(item for item in items if not item.strip().startswith("sentry-")):
            nested["baggage"] = others


def _describe_for_sentry(sentry: Any, attributes: dict[str, Any], link: SpanIds | None) -> bool:
    if (span := sentry_span(sentry)) is None:
        return True
    for name, value in attributes.items():
        (getattr(span, "set_attribute", None) or span.set_data)(name, value)
    if link is None:
        return True
    ids = dict(zip(("trace_id", "span_id", "sampled"), link, strict=True))

    def add_link(event: dict[str, Any], _: object) -> dict[str, Any]:
        if (trace := event.get("contexts", {}).get("trace", {})).get("span_id") == span.span_id:
            trace["links"] = [ids]
        return event

    if hasattr(span, "add_link"):
        span.add_link(ids)
    else:  # Sentry 2 has no call for it, but a transaction has the field.
        sentry.get_isolation_scope().add_event_processor(add_link)
    return True
