"""A principal that takes all it can is refused, and nobody else is."""

import asyncio
import random
import socket
from contextlib import AsyncExitStack, ExitStack, suppress

import pytest

from shunter.core.shares import SharedLimit
from shunter.errors import Unavailable
from shunter_api.server import connection
from tests.support.waiting import eventually
from tests.support.wire import problem, wire

MIB = 1024 * 1024
ENQUEUE = "/v1/trains/plain/enqueue"


def with_trains(app):
    app.train("plain")(lambda: None)

    @app.train("large")
    async def large() -> str:
        return "x" * (7 * MIB)

    return app


async def answered(status, ask):
    async def matches():
        return (answer := await ask()).status_code == status and answer

    return await eventually(matches)


async def test_stalled_bodies_use_up_only_their_senders_share(app, served):
    async with served(with_trains(app), worker=False) as client, AsyncExitStack() as stack:
        statuses = []
        for _ in range(6):
            stalled = wire(client.port, f"{ENQUEUE}-batch", content_length=8 * MIB, expect="100-continue")
            statuses.append((await (await stack.enter_async_context(stalled)).answer())[0])
        assert statuses == [100] * 3 + [503] * 3
        body = b"{}" + b" " * 20_000
        assert "share of max_buffered_bytes" in (await client("alice").post(ENQUEUE, content=body)).json()["detail"]
        assert (await client("bob").post(ENQUEUE, content=body)).status_code == 202


async def test_long_polls_use_up_only_their_callers_share(make_app, served):
    app = with_trains(make_app(max_waiting_requests=8))
    async with served(app, worker=False) as client:
        job = (await client().post(ENQUEUE)).headers["location"]
        async with AsyncExitStack() as stack:
            for _ in range(6):
                await stack.enter_async_context(wire(client.port, f"{job}?wait=60", method="GET"))
            refused = await answered(503, lambda: client().get(job))
            assert "share of max_waiting_requests" in refused.json()["detail"]
            assert (await client("bob").post(ENQUEUE)).status_code == 202
            assert (await client(None).get("/docs")).status_code == 200
        await answered(200, lambda: client().get(job))


async def test_callers_with_no_key_share_one_share(make_app, served):
    async with served(with_trains(make_app(max_waiting_requests=4))) as client, AsyncExitStack() as stack:
        for _ in range(4):
            await stack.enter_async_context(wire(client.port, "/ui/sign-in", key=None, content_length=100))
        await answered(503, lambda: client(None).get("/docs"))
        assert (await client().post(ENQUEUE)).status_code == 202
        assert (await client(None).get("/")).status_code == 200


@pytest.mark.slow
async def test_unread_answers_use_up_only_their_readers_share_and_not_for_ever(make_app, served, monkeypatch):
    app = with_trains(make_app(max_input_json_bytes=2 * MIB, max_buffered_bytes=24 * MIB))
    async with served(app) as client:
        job = f"/v1/jobs/{(await client().post('/v1/trains/large/run')).json()['id']}"
        with ExitStack() as stack:
            for _ in range(2):
                reader = stack.enter_context(socket.socket())
                reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                reader.connect(("127.0.0.1", client.port))
                reader.sendall(f"GET {job} HTTP/1.1\r\nauthorization: Bearer alice-key\r\n\r\n".encode())
                assert await asyncio.to_thread(reader.recv, 12) == b"HTTP/1.1 200"
            assert problem(await client().get(job)) == (503, "unavailable")
            assert problem(await client().get("/v1/jobs")) == (503, "unavailable")
            ran = await client().post("/v1/trains/large/run")
            assert ran.status_code == 503 and ran.json()["job_id"]
            assert len((await client("operator").get(job)).json()["output"]) == 7 * MIB
            monkeypatch.setattr(connection, "UNREAD_TIMEOUT", 1)
            await answered(200, lambda: client().get(job))


@pytest.mark.parametrize("seed", range(5))
def test_a_shared_limit_is_never_exceeded_and_gets_everything_back(seed):
    rng, limit, taken = random.Random(seed), SharedLimit(1000, "a limit"), []
    for _ in range(2000):
        if taken and rng.random() < 0.3:
            limit.give_back(*taken.pop(rng.randrange(len(taken))))
            continue
        with suppress(Unavailable):
            limit.take(holder := rng.choice("aaab"), amount := rng.randint(1, 50))
            taken.append((holder, amount))
            assert limit.held[holder] == amount or limit.held[holder] <= 3 * limit.free + 3
        assert 0 <= limit.free == 1000 - sum(amount for _, amount in taken)
    for holder, amount in taken:
        limit.give_back(holder, amount)
    assert (limit.free, limit.held) == (1000, {})


def with_held_train(app):
    started, release = [], asyncio.Event()
    app.train("plain")(lambda: None)

    @app.train("held")
    async def held() -> None:
        started.append(True)
        await release.wait()

    return started, release


async def test_one_callers_direct_runs_leave_slots_for_the_others(make_app, served):
    started, release = with_held_train(app := make_app(global_max_concurrent_run=4))
    async with served(app, worker=False) as client:
        runs = [asyncio.create_task(client().post("/v1/trains/held/run")) for _ in range(8)]
        await eventually(lambda: len(started) >= 3)
        assert (await asyncio.wait_for(client("bob").post("/v1/trains/plain/run"), 10)).status_code == 200
        assert len(started) == 3
        release.set()
        assert {answer.status_code for answer in await asyncio.gather(*runs)} == {200}


async def test_direct_runs_count_against_a_caller_that_has_left(make_app, served):
    started, release = with_held_train(app := make_app(max_waiting_requests=8))
    async with served(app, worker=False) as client:
        for count in range(1, 7):
            async with wire(client.port, "/v1/trains/held/run"):
                await eventually(lambda count=count: len(started) == count)
        assert problem(await client().post("/v1/trains/plain/run")) == (503, "unavailable")
        assert (await client("bob").post("/v1/trains/plain/run")).status_code == 200
        release.set()
        await answered(200, lambda: client().post("/v1/trains/plain/run"))
