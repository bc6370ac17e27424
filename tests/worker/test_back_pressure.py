import asyncio
import json
import re
import resource
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support.waiting import eventually
from tests.worker.support import Note

MIB = 1024 * 1024


async def begin_request(port, path, length):
    """Send only the head. With no length, the body is chunked."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    framing = "Transfer-Encoding: chunked" if length is None else f"Content-Length: {length}"
    writer.write(f"POST {path} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer alice-key\r\n{framing}\r\n\r\n".encode())
    return reader, writer


async def answer_to(reader):
    head = (await reader.readuntil(b"\r\n\r\n")).decode()
    return int(head.split()[1]), head


def noting(app):
    @app.train("note")
    async def note(input: Note) -> None: ...

    return app


async def status_becomes(status, request):
    async def matching():
        answer = await request()
        return answer.status_code == status and answer

    return await eventually(matching)


async def test_past_max_waiting_requests_callers_get_503_and_probes_still_answer(make_app, served):
    app = noting(make_app(max_waiting_requests=3))
    async with served(app, worker=False) as client:
        location = (await client().post("/v1/trains/note/enqueue")).headers["location"]
        polls = [asyncio.create_task(client().get(location, params={"wait": 60})) for _ in range(3)]
        await eventually(lambda: len(app.runtime.shutdown._waits) == 3)
        refused = await client().post("/v1/trains/note/enqueue")
        assert (refused.status_code, refused.json()["code"], refused.headers["retry-after"]) == (
            503,
            "unavailable",
            "1",
        )
        for probe in ("/healthz", "/readyz", "/metrics"):
            assert (await client("metrics").get(probe)).status_code == 200
        for poll in polls:
            poll.cancel()
        await status_becomes(202, lambda: client().post("/v1/trains/note/enqueue"))


@pytest.mark.parametrize("length", [90_000, None])
async def test_past_max_buffered_bytes_large_bodies_get_503_and_small_ones_pass(make_app, served, length):
    app = noting(make_app(max_request_body_bytes=100_000, max_input_json_bytes=25_000, max_buffered_bytes=100_000))

    def large():
        return client().post("/v1/trains/note/enqueue", json={"text": "x" * 20_000})

    async with served(app, worker=False) as client:
        assert (await client().post("/v1/trains/note/enqueue")).status_code == 202
        _, writer = await begin_request(client.port, "/v1/trains/note/enqueue-batch", length)
        if length is None:
            writer.write(b"%x\r\n%s\r\n" % (90_000, b" " * 90_000))
        assert (await client().post("/v1/trains/note/enqueue")).status_code == 202
        assert (await status_becomes(503, large)).headers["retry-after"] == "1"
        assert (await client().post("/v1/trains/note/enqueue")).status_code == 202
        writer.close()
        await status_becomes(202, large)


async def test_a_body_that_is_late_gets_503_and_gives_its_room_back(make_app, served):
    app = noting(make_app(request_body_timeout=0.2, max_buffered_bytes=8 * MIB))
    async with served(app, worker=False) as client:
        reader, writer = await begin_request(client.port, "/v1/trains/note/enqueue-batch", 8 * MIB)
        status, head = await answer_to(reader)
        assert (status, "retry-after: 1" in head) == (503, True)
        assert b"request_body_timeout" in await reader.read(), "and the connection is closed"
        writer.close()
        await status_becomes(202, lambda: client().post("/v1/trains/note/enqueue", json={"text": "x" * 20_000}))


def memory(process, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.popen.pid}/status").read_text())[1]) * 1024


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.skipif(sys.platform != "linux", reason="The memory cap and its readings are Linux's.")
@pytest.mark.parametrize("chunked", [False, True])
async def test_500_callers_that_each_send_8_mib_are_answered_under_a_memory_cap(start, database_url, chunked):
    server = start("serve", "tests.apps.faulty:app", "--no-worker", database_url=database_url, request_body_timeout=200)
    await asyncio.to_thread(server.ready)
    at_rest, cap = memory(server, "VmRSS"), memory(server, "VmData") + 384 * MIB
    resource.prlimit(server.popen.pid, resource.RLIMIT_DATA, (cap, cap))
    body = memoryview(json.dumps([{"input": {"name": "x" * 200_000}}] * 41).encode().ljust(8 * MIB))

    async def call():
        reader, writer = await begin_request(
            server.port, "/v1/trains/plain/enqueue-batch", None if chunked else 8 * MIB
        )
        writer.write(b"800000\r\n" * chunked)
        for offset in range(0, len(body), MIB // 4):  # all of it before the answer is read, as most clients do
            writer.write(body[offset : offset + MIB // 4])
            await writer.drain()
        writer.write(b"\r\n0\r\n\r\n" * chunked)
        status, head = await answer_to(reader)
        assert status == 202 or "retry-after: 1" in head
        writer.close()
        return status

    statuses = Counter(await asyncio.gather(*(call() for _ in range(500))))
    assert statuses.keys() == {202, 503}
    assert memory(server, "VmHWM") - at_rest < 200 * MIB
    assert await call() == 202
    assert (server.probe("/healthz"), "MemoryError" in server.log) == (200, False)
