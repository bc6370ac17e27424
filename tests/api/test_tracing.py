import asyncio
import subprocess
import sys
import threading

import pytest
from fastapi import FastAPI
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.trace import SpanKind, StatusCode

from shunter import App, Settings
from shunter.errors import ConfigurationError
from shunter.testing import sandbox
from shunter_api import create_api
from tests.api.issuer import loopback_server
from tests.apps import traced
from tests.apps.traced import add_trains
from tests.support.processes import API_KEYS, ROOT, environment
from tests.support.waiting import eventually

TRACE_ID, CALLER_SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACED = {"traceparent": f"00-{TRACE_ID}-{CALLER_SPAN}-01"}
ENQUEUE = "POST /v1/trains/{name}/enqueue"
tracer = trace.get_tracer(__name__)


@pytest.fixture
def app(sqlite_url, spans):
    return add_trains(App(Settings(database_url=sqlite_url, api_keys=API_KEYS, tracing=True, shutdown_grace=0.2)))


def paths(spans):
    """Each span as the names from its root down to it."""
    by_id = {span.context.span_id: span for span in spans}

    def path(span):
        parent = span.parent and by_id.get(span.parent.span_id)
        return f"{path(parent)} > {span.name}" if parent else span.name

    return sorted(map(path, spans))


def named(spans, name):
    return [span for span in spans if span.name == name]


async def test_a_traceparent_follows_the_job_to_another_replica_and_its_children(make_app, served, spans):
    front, back = add_trains(make_app(tracing=True)), add_trains(make_app(tracing=True))
    async with served(front, worker=False) as client:
        job = (await client().post("/v1/trains/order/enqueue", json={}, headers=TRACED)).json()
    async with back.running():
        await eventually(lambda: len(named(spans(), "run leaf")) == 2 and named(spans(), "on_end order"))

    def child(parent):
        return [f"{parent} > enqueue leaf{rest}" for rest in ("", " > queue leaf", " > run leaf")]

    order = f"{ENQUEUE} > enqueue order"
    hook, outer = f"{order} > on_queue order", f"{order} > run order > junction outer"
    assert paths(spans()) == sorted(
        [
            *(ENQUEUE, order, hook, *child(hook), f"{order} > queue order", f"{order} > run order"),
            *(outer, f"{outer} > junction inner", f"{outer} > junction inner > own", *child(outer)),
            f"{order} > on_end order",
        ]
    )
    assert {f"{span.context.trace_id:032x}" for span in spans()} == {TRACE_ID}
    [request], [waiting], [run] = (named(spans(), name) for name in (ENQUEUE, "queue order", "run order"))
    assert (request.parent.span_id, request.attributes["http.response.status_code"]) == (int(CALLER_SPAN, 16), 202)
    assert waiting.start_time < waiting.end_time <= run.start_time
    assert (run.attributes["shunter.job.id"], run.attributes["shunter.outcome"]) == (job["id"], "succeeded")


async def test_every_way_in_continues_the_current_span(app, spans):
    async with sandbox(app) as queue:
        with tracer.start_as_current_span("one"):
            job = await app.enqueue("leaf")
        with tracer.start_as_current_span("many"):
            await app.enqueue_many("leaf", [{}, {}])
        with tracer.start_as_current_span("now"):
            await app.run_now("leaf")
        with tracer.start_as_current_span("direct"):
            await app.run("leaf")
        await queue.drain()
        with tracer.start_as_current_span("again"):
            await app.requeue(job.id)
        await queue.drain()
    queued = [f"{way} > enqueue leaf > run leaf" for way in ("one", "many", "many", "now", "again")]
    assert [path for path in paths(spans()) if path.endswith("run leaf")] == sorted([*queued, "direct > run leaf"])


async def test_a_train_on_a_thread_is_traced_too(app, spans):
    async with app.running():
        await app.run("threaded")
    step = "run threaded > junction step"
    assert {f"{step} > own", f"{step} > enqueue leaf"} <= set(paths(spans()))


async def test_each_attempt_has_a_span_and_a_kept_junction_is_marked_replayed(app, spans):
    async with sandbox(app) as queue:
        await app.enqueue("flaky")
        await queue.drain()
    runs = named(spans(), "run flaky")
    assert [(run.attributes["shunter.outcome"], run.attributes.get("error.type")) for run in runs] == [
        ("retried", "train_failed"),
        ("succeeded", None),
    ]
    assert runs[0].parent == runs[1].parent
    assert [span.attributes["shunter.junction.replayed"] for span in named(spans(), "junction kept")] == [False, True]
    assert [span.attributes.get("error.type") for span in named(spans(), "junction shaky")] == ["ValueError", None]


async def test_a_cancelled_run_ends_the_junction_that_it_was_in(app, spans):
    entered = asyncio.Event()

    async def wait():
        entered.set()
        await asyncio.Event().wait()

    @app.train("stuck")
    async def stuck(ctx):
        await ctx.junction("wait", wait)

    async with app.running():
        job = await app.enqueue("stuck")
        await entered.wait()
        await app.cancel(job.id)
        [run] = await eventually(lambda: named(spans(), "run stuck"))
    assert run.attributes["shunter.outcome"] == "cancelled"
    assert named(spans(), "junction wait")[0].attributes["error.type"] == "interrupted"


async def test_nothing_that_a_caller_sent_is_in_a_span(app, served, spans):
    async with served(app) as client:
        post = client().post
        for where in ("hook", "run"):
            body = {"text": "private", "fail_in": where}
            await post("/v1/trains/telltale/enqueue", json=body, headers={"Idempotency-Key": "private"})
        await post("/v1/trains/telltale/enqueue", json={"private": 1})
        await post("/v1/trains/private/enqueue")
        await client().request("PURGE", "/v1/private")
        await client().get("/v1/jobs?subject_key=private")
        await client("private").get("/v1/jobs/private")
        await eventually(lambda: named(spans(), "run telltale"))
    failed = {span.name for span in spans() if span.status.status_code is StatusCode.ERROR}
    assert failed == {ENQUEUE, "enqueue telltale", "on_queue telltale", "run telltale", "junction tell"}
    assert named(spans(), "GET /v1/jobs")
    assert not [text for span in spans() if "private" in (text := span.to_json()) or "alice" in text]


async def test_a_malformed_traceparent_begins_a_new_trace(app, served, spans):
    wrong = [b"nonsense", b"\xff\xfe", f"00-{'0' * 32}-{CALLER_SPAN}-01", f"ff-{TRACE_ID}-{CALLER_SPAN}-01", "0" * 9000]
    async with served(app) as client:
        for header in wrong:
            assert (await client().post("/v1/trains/leaf/run", headers={"traceparent": header})).status_code == 200
    requests = named(spans(), "POST /v1/trains/{name}/run")
    assert [request.parent for request in requests] == [None] * len(wrong)
    assert [run.parent.span_id for run in named(spans(), "run leaf")] == [one.context.span_id for one in requests]


async def test_a_caller_that_does_not_sample_and_the_probes_make_no_spans(app, served, spans):
    async with served(app) as client:
        answer = await client().post(
            "/v1/trains/leaf/enqueue", headers={"traceparent": TRACED["traceparent"][:-1] + "0"}
        )
        assert (await client().get(answer.headers["Location"] + "?wait=20")).json()["state"] == "succeeded"
        await client().get("/readyz")
    assert paths(spans()) == ["GET /v1/jobs/{id}"]


async def test_a_host_that_traces_its_requests_gets_no_second_span_for_them(app, served, spans):
    host = FastAPI()
    host.mount("/queue", create_api(app))
    async with served(app, host) as client:
        await client().post("/queue/v1/trains/leaf/enqueue", headers=TRACED)
        await eventually(lambda: named(spans(), "run leaf"))
    [request] = [span for span in spans() if span.kind is SpanKind.SERVER]
    assert f"{request.name} > enqueue leaf > run leaf" in paths(spans())


async def test_a_job_with_no_trace_is_not_drawn_into_the_span_that_started_the_worker(app, sqlite_url, spans):
    async with add_trains(App(Settings(database_url=sqlite_url))).running(worker=False) as untraced:
        await untraced.enqueue("leaf")
    with tracer.start_as_current_span("start-up"):
        async with app.running():
            await eventually(lambda: named(spans(), "run leaf"))
    assert paths(spans()) == ["run leaf", "start-up"]


async def test_with_tracing_off_there_is_no_span_although_the_program_has_a_provider(sqlite_url, served, spans):
    async with served(add_trains(App(Settings(database_url=sqlite_url, api_keys=API_KEYS)))) as client:
        answer = await client().post("/v1/trains/leaf/enqueue", headers=TRACED)
        assert (await client().get(answer.headers["Location"] + "?wait=20")).json()["state"] == "succeeded"
    assert not spans()


@pytest.mark.parametrize(
    ("variable", "value"), [("OTEL_TRACES_EXPORTER", "zipkin"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]
)
async def test_an_exporter_that_cannot_be_made_stops_start_up(app, monkeypatch, variable, value):
    monkeypatch.setattr(trace, "get_tracer_provider", trace.ProxyTracerProvider)
    monkeypatch.setenv(variable, value)
    with pytest.raises(ConfigurationError, match=value):
        async with app.running():
            pass


async def test_only_a_program_with_no_provider_of_its_own_needs_the_extra(app, monkeypatch, spans):
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.http.trace_exporter", None)
    async with app.running():
        await app.run("leaf")
    assert paths(spans()) == ["run leaf"]
    monkeypatch.setattr(trace, "get_tracer_provider", trace.ProxyTracerProvider)
    with pytest.raises(ConfigurationError, match=r"shunter\[otel\]"):
        async with app.running():
            pass


@pytest.mark.slow
async def test_a_train_in_a_pool_process_gets_its_spans_from_the_worker(spans):
    async with sandbox(traced.app, tracing=True):
        await traced.app.run("pooled")
    assert paths(spans()) == ["run pooled", "run pooled > enqueue leaf", "run pooled > junction step"]


@pytest.mark.slow
def test_with_tracing_off_none_of_it_is_imported(sqlite_url):
    program = """
import asyncio, sys
from shunter_api import create_api
from tests.apps.traced import app

async def main():
    create_api(app)
    async with app.running():
        await app.run("leaf")

asyncio.run(main())
print([name for name in sys.modules if name.startswith(("shunter.tracing", "opentelemetry.sdk"))])
"""
    env = environment(database_url=sqlite_url)
    assert subprocess.check_output([sys.executable, "-c", program], env=env, cwd=ROOT, text=True) == "[]\n"


@pytest.mark.slow
@pytest.mark.parametrize(("variables", "service"), [({}, "shunter"), ({"OTEL_SERVICE_NAME": "billing"}, "billing")])
def test_serve_exports_over_otlp_and_flushes_before_it_exits(start, sqlite_url, variables, service):
    received = []

    def collect(path, body):
        assert path == "/v1/traces"
        received.extend(ExportTraceServiceRequest.FromString(body).resource_spans)
        return 200, b""

    with loopback_server(collect) as url:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_BSP_SCHEDULE_DELAY": "600000", **variables}
        server = start("serve", "tests.apps.traced:app", database_url=sqlite_url, tracing=True, env=env).ready()
        assert server.client().post("/v1/trains/threaded/run", headers=TRACED).status_code == 200
        assert server.terminate() == 0
    exported = {(s.name, s.trace_id.hex()) for batch in received for scope in batch.scope_spans for s in scope.spans}
    assert {(name, TRACE_ID) for name in ("POST /v1/trains/{name}/run", "run threaded", "own")} <= exported
    assert {a.value.string_value for a in received[0].resource.attributes if a.key == "service.name"} == {service}


@pytest.mark.slow
def test_a_collector_that_never_answers_holds_up_neither_jobs_nor_shutdown(start, sqlite_url):
    asked, test_is_over = threading.Event(), threading.Event()

    def hang(*_):
        asked.set()
        test_is_over.wait(100)
        return 200, b""

    with loopback_server(hang) as url:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_EXPORTER_OTLP_TIMEOUT": "100", "OTEL_BSP_SCHEDULE_DELAY": "10"}
        server = start("serve", "tests.apps.traced:app", database_url=sqlite_url, tracing=True, env=env).ready()
        try:
            for _ in range(2):
                assert server.client().post("/v1/trains/leaf/run").status_code == 200
                assert asked.wait(20)
            assert server.terminate(timeout=20) == 0
        finally:
            test_is_over.set()
