import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


@pytest.fixture(scope="session")
def host_provider():
    """A process can set its provider only once."""
    trace.set_tracer_provider(provider := TracerProvider())
    return provider


@pytest.fixture
def spans(host_provider):
    host_provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    yield exporter.get_finished_spans
    exporter.shutdown()
