"""What the server does with a request's head, on a bare socket."""

import asyncio
import gzip
import json
from contextlib import asynccontextmanager

import pytest
import uvicorn
from pydantic import BaseModel

from shunter import App, Settings
from shunter_api import create_api
from shunter_api.cli.process import listen_on
from shunter_api.server import connection
from tests.support.processes import API_KEYS
from tests.support.waiting import eventually
from tests.support.wire import Wire, problem, wire

RUN = "/v1/trains/echo/run"
HEAD = f"POST {RUN} HTTP/1.1\r\nhost: test\r\nauthorization: Bearer alice-key\r\n".encode()
BODY = b'{"text": "sent"}'
SIZED = b"content-length: %d\r\n\r\n%s" % (len(BODY), BODY)
CHUNKED = b"transfer-encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY)


class Text(BaseModel):
    text: str = "default"


@pytest.fixture
def app(sqlite_url):
    limits = {"max_input_json_bytes": 100_000, "max_request_body_bytes": 400_000}
    app = App(Settings(database_url=sqlite_url, api_keys=API_KEYS, shutdown_grace=0.2, **limits))

    @app.train("echo")
    async def echo(input: Text) -> str:
        return input.text

    return app


@asynccontextmanager
async def connected(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        yield Wire(reader, writer)
    finally:
        writer.transport.abort()


async def output(caller):
    status, answer = await caller.answer()
    assert status == 200, answer
    return answer["output"]


@pytest.mark.parametrize("protocol", [b"h2c", b"websocket", b"TLS/1.3"])
async def test_an_upgrade_is_ignored_and_the_connection_goes_on(app, served, protocol):
    head = HEAD + b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: %s\r\nHTTP2-Settings: AAEAAEAA\r\n" % protocol
    async with served(app) as client, connected(client.port) as caller:
        for request in (head + SIZED, head + CHUNKED):
            caller.send(request * 2)
            assert [await output(caller), await output(caller)] == ["sent", "sent"]
        caller.send(head + b"expect: 100-continue\r\n" + SIZED.removesuffix(BODY))
        assert (await caller.answer())[0] == 100
        caller.send(BODY + head + b"\r\n")
        assert [await output(caller), await output(caller)] == ["sent", "default"]


@pytest.mark.parametrize("body", [SIZED, CHUNKED])
async def test_a_body_that_a_hosts_own_server_drops_is_refused_and_not_run_empty(app, body):
    listener = listen_on(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(create_api(app), http="httptools", log_config=None))
    serving = asyncio.create_task(server.serve([listener]))
    await eventually(lambda: server.started)
    try:
        async with connected(listener.getsockname()[1]) as caller:
            caller.send(HEAD + b"Connection: Upgrade\r\nUpgrade: h2c\r\n" + body)
            status, answer = await caller.answer()
        assert answer.get("output") == "sent" or (status, "Upgrade" in answer["detail"]) == (422, True)
    finally:
        server.should_exit = True
        await serving


TOO_LARGE = {
    "a header that never ends": HEAD + b"x: " + b"x" * 2_000_000,
    "a whole header": HEAD + b"x: " + b"x" * 66_000 + b"\r\n\r\n",
    "a URL": b"GET /" + b"x" * 200_000,
    "many headers": HEAD + b"x: y\r\n" * 300,
    "a trailer": HEAD + b"transfer-encoding: chunked\r\n\r\n0\r\nx: " + b"x" * 2_000_000,
}


@pytest.mark.parametrize("kind", TOO_LARGE)
async def test_a_head_over_the_cap_gets_431_without_having_to_end(app, served, kind):
    async with served(app) as client, connected(client.port) as caller:
        caller.send(TOO_LARGE[kind])
        status, answer = await caller.answer()
        assert (status, answer["code"]) == (431, "request_too_large")
        assert await caller.closed_by_server()


async def test_the_cap_is_for_each_head_and_not_for_the_connection_or_the_body(app, served):
    async with served(app) as client:
        for _ in range(3):
            answer = await client().post(RUN, json={"text": "x" * 90_000}, headers={"cookie": "x" * 60_000})
            assert answer.status_code == 200


@pytest.mark.parametrize("sent", [b"not http\r\n\r\n", b"CONNECT test:80 HTTP/1.1\r\n\r\n"])
async def test_what_is_no_request_gets_400_after_the_answers_that_are_owed(app, served, sent):
    async with served(app) as client, connected(client.port) as caller, connected(client.port) as pipelining:
        caller.send(sent)
        assert (await caller.answer())[0] == 400
        pipelining.send(HEAD + SIZED + sent)
        assert await output(pipelining) == "sent"
        assert await pipelining.closed_by_server()


@pytest.mark.slow
async def test_a_slow_head_is_cut_off_while_an_idle_connection_stays(app, served, monkeypatch):
    monkeypatch.setattr(connection, "HEAD_TIMEOUT", 1)
    async with (
        served(app) as client,
        connected(client.port) as idle,
        connected(client.port) as silent,
        connected(client.port) as slow,
    ):
        for caller in (idle, slow):
            caller.send(HEAD + SIZED)
            await output(caller)
        slow.send(HEAD)
        assert (await slow.answer())[0] == 408
        assert await silent.closed_by_server()
        idle.send(HEAD + SIZED)
        assert await output(idle) == "sent"
        monkeypatch.setattr(connection, "KEEP_ALIVE", 0)
        assert await idle.closed_by_server()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["worker", "runner"])
async def test_the_metrics_port_and_the_runner_have_the_cap_too(start, sqlite_url, command):
    process = start(command, "shunter.demo:app", database_url=sqlite_url, runner_key="k" * 64)
    await asyncio.to_thread(process.ready)
    async with wire(int(process.metrics_url.rpartition(":")[2]), "/healthz", method="GET", x="x" * 2_000_000) as caller:
        assert (await caller.answer())[0] == 431


async def test_a_gzip_body_is_read_under_the_cap_on_its_inflated_size(app, served):
    async with served(app) as client:

        def post(content, path=RUN, encoding="gzip"):
            return client().post(path, content=content, headers={"Content-Encoding": encoding})

        assert (await post(gzip.compress(BODY))).json()["output"] == "sent"
        assert (await post(gzip.compress(BODY[:5]) + gzip.compress(BODY[5:]), RUN, "GZIP")).json()["output"] == "sent"
        assert (await post(BODY, encoding="identity")).json()["output"] == "sent"
        batch, items = "/v1/trains/echo/enqueue-batch", json.dumps([{"input": {"text": "x" * 50_000}}] * 3).encode()
        assert (await post(gzip.compress(items, 0), batch)).status_code == 202
        huge = gzip.compress(b" " * 20_000_000)
        assert problem(await post(huge)) == (413, "input_too_large")
        assert problem(await post(huge, batch)) == (413, "request_too_large")
        for wrong in (await post(BODY), await post(gzip.compress(BODY)[:-4]), await post(BODY, encoding="br")):
            assert problem(wrong) == (422, "invalid_request") and "gzip" in wrong.json()["detail"]
