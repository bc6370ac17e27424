"""Where spans go: to the program's own tracer provider, or else to one that the OTEL_* variables describe."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from opentelemetry import trace

from shunter.errors import ConfigurationError

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

_PROTOCOL = "http/protobuf"


@asynccontextmanager
async def exporting() -> AsyncIterator[None]:
    if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        yield
        return
    trace.set_tracer_provider(provider := _from_environment())
    try:
        yield
    finally:
        await asyncio.to_thread(provider.force_flush)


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
    provider = TracerProvider(resource=Resource.create({} if is_named else {SERVICE_NAME: "shunter"}))
    if "otlp" in exporters:
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    if "console" in exporters:
        provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter()))
    return provider


def _variable(name: str, default: str) -> str:
    return os.environ.get(name, "").strip().lower() or default
