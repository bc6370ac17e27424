"""The body cap, the input cap and the stored cap."""

import asyncio
import json

import pytest
from pydantic import BaseModel, Field

from shunter import Settings
from shunter.errors import ConfigurationError, InputTooLarge
from tests.support.hooks import Ask, Gate, jobs, train
from tests.support.wire import problem, wire

INPUT_CAP, BODY_CAP = 100, 1000


@pytest.fixture
def app(make_app):
    return make_app(max_input_json_bytes=INPUT_CAP, max_request_body_bytes=BODY_CAP)


def of_size(size):
    """With two-byte characters, so that counting characters would give another answer."""
    return ('{"text":"' + "é" * 20 + "x" * (size - 51) + '"}').encode()


async def test_the_body_cap_holds_on_every_route_with_or_without_a_length(app, served):
    async with served(app, worker=False) as client:
        job = await app.enqueue("plain")
        routes = [("POST", f"/v1/trains/plain/{r}") for r in ("enqueue", "enqueue-batch", "run", "run-now", "pause")]
        routes += [("POST", "/v1/jobs/cancel"), ("POST", f"/v1/jobs/{job.id}/cancel")]
        routes += [("GET", path) for path in ("/v1/jobs", "/v1/trains", "/v1/schedules", "/metrics", "/healthz")]
        for method, path in routes:
            request = {"key": "operator", "method": method}
            async with wire(client.port, path, content_length=BODY_CAP + 1, expect="100-continue", **request) as caller:
                status, document = await caller.answer()
                assert (status, document["code"]) == (413, "request_too_large"), path
            async with wire(client.port, path, transfer_encoding="chunked", **request) as caller:
                caller.send_chunk(b" " * BODY_CAP)
                caller.send_chunk(b" ")  # and the body does not end
                status, document = await caller.answer()
                assert (status, document["code"]) == (413, "request_too_large"), path
                assert await caller.closed_by_server()
        assert [job.state for job in await jobs(app)] == ["queued"]

        async with wire(client.port, "/v1/trains/plain/enqueue-batch", transfer_encoding="chunked") as caller:
            for chunk in (b"[{}", b" " * (BODY_CAP - 4), b"]", b""):
                caller.send_chunk(chunk)
            assert (await caller.answer())[0] == 202


async def test_the_input_cap_counts_utf8_bytes_on_every_path_before_parsing(app, served):
    fits, over, broken = of_size(INPUT_CAP), of_size(INPUT_CAP + 1), b"{" * (INPUT_CAP + 1)
    async with served(app, worker=False) as client:
        post = client("operator").post
        refusals = [
            (await post(f"/v1/trains/plain/{route}", content=body)).json()
            for route in ("enqueue", "run", "run-now")
            for body in (over, broken)
        ]
        async with wire(client.port, "/v1/trains/plain/enqueue", transfer_encoding="chunked") as caller:
            caller.send_chunk(over)
            caller.send_chunk(b"")
            refusals.append((await caller.answer())[1])
        for call in (app.enqueue, app.run, app.run_now, app.prepare, lambda name, one: app.enqueue_many(name, [one])):
            for given in (over, json.loads(over), Ask.model_validate_json(over)):
                with pytest.raises(InputTooLarge) as refusal:
                    await call("plain", given)
                assert (refusal.value.train, refusal.value.size, refusal.value.limit) == ("plain", 101, 100)
        assert await jobs(app) == []

        batch = await post("/v1/trains/plain/enqueue-batch", content=b'[{"input": %b}, {"input": %b}]' % (over, fits))
        refused, accepted = batch.json()["results"]
        assert (batch.status_code, accepted["state"]) == (207, "queued")
        assert {
            tuple(map(r.get, ("status", "code", "title", "size", "limit"))) for r in (*refusals, refused["error"])
        } == {(413, "input_too_large", "The train input failed validation.", 101, 100)}
        for route, status in (("enqueue", 202), ("run", 200), ("run-now", 202)):
            assert (await post(f"/v1/trains/plain/{route}", content=fits)).status_code == status


async def test_generated_defaults_may_take_the_stored_form_to_four_times_the_input_cap(make_app, served):
    app = make_app(max_input_json_bytes=1000)

    class Line(BaseModel):
        token: str = Field(default_factory=lambda: "x" * 100)

    class Order(BaseModel):
        lines: list[Line]

    @app.train("order")
    async def _(input: Order) -> None: ...

    async with served(app, worker=False) as client:
        refused = await client().post("/v1/trains/order/enqueue", json={"lines": [{}] * 200})
        assert (problem(refused), refused.json()["limit"]) == ((413, "input_too_large"), 4000)
        assert refused.json()["size"] < 200 * 100  # it stopped early
        assert await jobs(app) == []
        assert (await client().post("/v1/trains/order/enqueue", json={"lines": [{}] * 15})).status_code == 202


def test_start_up_refuses_a_body_cap_that_cannot_hold_a_stored_input():
    assert Settings(max_input_json_bytes=100, max_request_body_bytes=400).max_stored_input_bytes == 400
    with pytest.raises(ConfigurationError, match="max_request_body_bytes"):
        Settings(max_input_json_bytes=100, max_request_body_bytes=399)


async def test_a_body_that_trickles_in_and_never_ends_is_given_up(make_app, served):
    app = make_app(request_body_timeout=0.2)

    async def trickle(caller):
        while True:
            caller.send_chunk(b" ")
            await asyncio.sleep(0.02)

    async with served(app) as client:
        async with wire(client.port, "/v1/trains/plain/enqueue", content_length=10) as caller:
            caller.send(b"{}")  # and then it leaves
        async with wire(client.port, "/v1/trains/plain/enqueue", transfer_encoding="chunked") as caller:
            trickling = asyncio.create_task(trickle(caller))
            status, document = await caller.answer()
            trickling.cancel()
            assert status == 503 and "request_body_timeout" in document["detail"]
        assert await jobs(app) == []


async def test_an_overloaded_server_refuses_at_once_still_answers_probes_and_recovers(make_app, served):
    app = make_app(
        max_waiting_requests=2, max_buffered_bytes=1, max_request_body_bytes=40_000, max_input_json_bytes=100
    )
    train(app, "slow", hook=(gate := Gate()))
    large = b"[{}" + b" " * 30_000 + b"]"
    async with served(app, worker=False) as client:
        waiting = [asyncio.create_task(client().post("/v1/trains/slow/enqueue-batch", content=large))]
        await gate.reached()
        assert problem(await client().post("/v1/trains/plain/enqueue-batch", content=large)) == (503, "unavailable")
        waiting.append(asyncio.create_task(client().post("/v1/trains/slow/enqueue")))
        await gate.reached(2)
        assert problem(await client().post("/v1/trains/plain/enqueue")) == (503, "unavailable")
        assert (await client(None).get("/healthz")).status_code == 200
        gate.open()
        assert [answer.status_code for answer in await asyncio.gather(*waiting)] == [202, 202]
        assert (await client().post("/v1/trains/plain/enqueue-batch", content=large)).status_code == 202
