import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.api.issuer import loopback_server
from tests.apps.traced_elsewhere import KEY
from tests.support.waiting import wait_for

TARGET = "tests.apps.traced_elsewhere:app"


@pytest.mark.slow
def test_spans_that_a_train_opens_in_a_pool_process_or_on_a_runner_join_its_trace(start, database_url):
    spans = {}

    def collect(path, body):
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            spans.update({span.span_id: span for scope in resource.scope_spans for span in scope.spans})
        return 200, b""

    def path(span):
        parent = spans.get(span.parent_span_id)
        is_root = parent is None or span.name.startswith("run ") or parent.trace_id != span.trace_id
        return span.name if is_root else f"{path(parent)} > {span.name}"

    with loopback_server(collect) as url:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
        runner = start("runner", TARGET, runner_key=KEY, tracing=True, env=env).ready()
        env["TEST_RUNNER_URL"] = runner.url
        server = start("serve", TARGET, database_url=database_url, tracing=True, worker_processes=1, env=env).ready()
        expected = set()
        for train in ("process", "remote"):
            assert server.client().post(f"/v1/trains/{train}/run").status_code == 200
            expected |= {f"run {train} > in the train", f"run {train} > junction step > in the junction > enqueue leaf"}
        wait_for(lambda: expected <= set(map(path, list(spans.values()))))
