"""Where spans go: to the program's own tracer provider, or else to one that the OTEL_* variables describe."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from opentelemetry import trace

from shunter.errors import ConfigurationError

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

_PROTOCOL = "http/protobuf"
_FLUSH_PATIENCE = 2.0
_own: list["TracerProvider"] = []  # at most one: a process keeps its provider when an app stops


@asynccontextmanager
async def exporting() -> AsyncIterator[None]:
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        _own.append(_from_environment())
        trace.set_tracer_provider(_own[-1])
    try:
        yield
    finally:
        for provider in _own:
            # A flush outlasts its own timeout while the collector is away, so the process must be able to leave it.
            flush = threading.Thread(target=provider.force_flush, name="shunter-flush", daemon=True)
            flush.start()
            await asyncio.to_thread(flush.join, _FLUSH_PATIENCE)


def _from_environment() -> "TracerProvider":
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
    except ImportError:
        raise ConfigurationError("The setting tracing needs the extra otel: pip install 'shunter[otel]'.") from None

    exporters = {name.strip() for name in _variable("OTEL_TRACES_EXPORTER", "otlp").split(",")}
    if unknown := exporters - {"otlp", "console", "none"}:
        raise ConfigurationError(f"OTEL_TRACES_EXPORTER may be otlp, console or none, not {min(unknown)!r}.")
    protocol = _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", _variable("OTEL_EXPORTER_OTLP_PROTOCOL", _PROTOCOL))
    if "otlp" in exporters and protocol != _PROTOCOL:
        raise ConfigurationError(
            f"Shunter exports OTLP as {_PROTOCOL}, not {protocol!r}. For that, set a tracer provider yourself."
        )

    is_named = SERVICE_NAME in OTELResourceDetector().detect().attributes
    resource = Resource.create({} if is_named else {SERVICE_NAME: "shunter"})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    if "otlp" in exporters:
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    if "console" in exporters:
        provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter()))
    return provider


def _variable(name: str, default: str) -> str:
    return os.environ.get(name, "").strip().lower() or default
