"""HTTP on a bare socket, for what a client library hides: `100 Continue`, chunks and disconnects."""

import asyncio
import json
from contextlib import asynccontextmanager


class Wire:
    def __init__(self, reader, writer):
        self._reader, self._writer = reader, writer

    def send(self, data):
        self._writer.write(data)

    def send_chunk(self, data):
        """An empty one ends the body."""
        self.send(b"%x\r\n%s\r\n" % (len(data), data))

    async def answer(self):
        """The status of the next response, which may be a 100, and its JSON."""
        async with asyncio.timeout(30):
            first, *lines = (await self._reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = dict(line.lower().split(": ", 1) for line in lines)
            body = await self._reader.readexactly(int(headers.get("content-length", 0)))
        return int(first.split()[1]), json.loads(body or "null")

    async def closed_by_server(self):
        async with asyncio.timeout(30):
            return await self._reader.read() == b""


@asynccontextmanager
async def wire(port, path, body=None, *, key="alice", method="POST", **headers):
    """Sends the head, and `body` if there is one. The caller disconnects when the block ends."""
    if key:
        headers["authorization"] = f"Bearer {key}-key"
    if body is not None:
        headers["content_length"] = len(body)
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"{method} {path} HTTP/1.1\r\nhost: test\r\n{lines}\r\n".encode() + (body or b""))
    try:
        yield Wire(reader, writer)
    finally:
        writer.transport.abort()


def problem(response):
    """The status and code of an httpx response, which must be a problem document."""
    document = response.json()
    assert response.headers["content-type"] == "application/problem+json", document
    assert document["detail"] and document["request_id"] == response.headers["x-request-id"]
    return response.status_code, document["code"]
