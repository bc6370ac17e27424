"""Carries the current span from one process to another. Only a traced run has a `traceparent` and loads the library."""

import functools
import importlib.util
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext


def under_span(traceparent: str | None) -> AbstractContextManager[object]:
    """Spans that start inside the block are children of the span that `traceparent` names."""
    return _attached(traceparent) if traceparent and _is_installed() else nullcontext()


def current_traceparent() -> str | None:
    headers: dict[str, str] = {}
    if _is_installed():
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers.get("traceparent")


@contextmanager
def _attached(traceparent: str) -> Iterator[None]:
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    token = context.attach(TraceContextTextMapPropagator().extract({"traceparent": traceparent}, context.get_current()))
    try:
        yield
    finally:
        context.detach(token)


@functools.cache
def _is_installed() -> bool:
    """A runner need not have the library that its worker has."""
    return bool(importlib.util.find_spec("opentelemetry") and importlib.util.find_spec("opentelemetry.trace"))
