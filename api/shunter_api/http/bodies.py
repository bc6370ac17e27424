"""Reading request bodies: under their cap, within their deadline, and within their caller's share of the buffers."""

import asyncio
import gzip
import io
import time
import zlib
from typing import Any

from shunter.core.settings import Settings
from shunter.errors import InputTooLarge, InvalidRequest, RequestTooLarge, Unavailable
from shunter_api.http.call import Call, CallerLeft
from shunter_api.http.uvicorn_shortcut import take_body

_SMALL = 4096  # max_waiting_requests bounds these, so that a few large bodies cannot keep them out
_DEADLINE_CHECK = 0.25
_INFLATE_ON_A_THREAD = 16 * 1024


class Bodies:
    def __init__(self, settings: Settings) -> None:
        self._cap = settings.max_request_body_bytes
        self._input_cap = settings.max_input_json_bytes
        self._small = min(_SMALL, self._input_cap)
        self._timeout = settings.request_body_timeout
        self._deadlines: dict[asyncio.Task[Any], float] = {}
        self._checked_on: asyncio.AbstractEventLoop | None = None

    async def check_anonymous(self, call: Call) -> None:
        """The cap for a route that needs no credentials. A body that the route will not read is counted and dropped."""
        if (call.declared_length or 0) > self._cap:
            raise self._too_large()
        if call.scope["method"] == "GET" and b"transfer-encoding" in call.headers:
            await self._receive(call, kept_up_to=0)

    async def read(self, call: Call, *, input_of: str | None = None) -> bytes:
        """With `input_of`, the body is one input of that train, and is not kept past the input cap."""
        needs_care = call.expects_continue or b"content-encoding" in call.headers
        if not needs_care and (whole := take_body(call.receive, self._small)):
            return whole
        declared, kept_up_to = call.declared_length or 0, self._input_cap if input_of else self._cap
        if declared > self._cap:
            raise self._too_large()
        if input_of and declared > kept_up_to:
            raise InputTooLarge(input_of, declared, kept_up_to)
        if declared > _SMALL:
            call.usage.hold_bytes(declared)
        body, size = await self._receive(call, kept_up_to)
        if not size and b"upgrade" in call.headers and call.has_body:  # only when a host program runs the server
            call.must_close = True
            raise InvalidRequest("The server dropped the body because of the Upgrade header. Send it without one.")
        if b"content-encoding" in call.headers and call.caller and 0 < size <= kept_up_to:
            size = len(body := await _decoded(call.headers[b"content-encoding"], body, kept_up_to + 1))
            if size > self._cap:
                raise self._too_large()
            if _SMALL < size <= kept_up_to:
                call.usage.hold_bytes(size)
        if input_of and size > kept_up_to:
            raise InputTooLarge(input_of, size, kept_up_to)
        return body

    async def _receive(self, call: Call, kept_up_to: int) -> tuple[bytes, int]:
        call.expects_continue = False
        task = asyncio.current_task()
        assert task
        self._set_deadline(task)
        chunks, size = [], 0
        try:
            while True:
                message = await call.receive()
                if message["type"] == "http.disconnect":
                    raise CallerLeft
                size += len(chunk := message.get("body", b""))
                if size > self._cap:
                    call.must_close = message.get("more_body", False)
                    raise self._too_large()
                if size <= kept_up_to:
                    chunks.append(chunk)
                    if size > _SMALL:
                        call.usage.hold_bytes(size)
                if not message.get("more_body"):
                    break
        except asyncio.CancelledError:
            if task in self._deadlines or task.uncancel():
                raise
            call.must_close = True
            raise Unavailable(
                f"The body did not arrive within the {self._timeout:g} s of request_body_timeout."
            ) from None
        finally:
            self._deadlines.pop(task, None)
        return b"".join(chunks), size

    def _too_large(self) -> RequestTooLarge:
        return RequestTooLarge(f"The body is over the {self._cap} bytes that max_request_body_bytes allows.")

    def _set_deadline(self, task: asyncio.Task[Any]) -> None:
        """One timer serves every read: nearly all of them end at once, and a timer each would be most of their cost."""
        self._deadlines[task] = time.monotonic() + self._timeout
        if self._checked_on is not (loop := task.get_loop()):
            self._checked_on = loop
            loop.call_later(_DEADLINE_CHECK, self._cancel_overdue_reads, loop)

    def _cancel_overdue_reads(self, loop: asyncio.AbstractEventLoop) -> None:
        now = time.monotonic()
        for task in [task for task, deadline in self._deadlines.items() if deadline < now]:
            del self._deadlines[task]
            task.cancel()
        if self._deadlines:
            loop.call_later(_DEADLINE_CHECK, self._cancel_overdue_reads, loop)
        else:
            self._checked_on = None


async def _decoded(encoding: bytes, body: bytes, at_most: int) -> bytes:
    if encoding.lower() in (b"", b"identity"):
        return body
    if encoding.lower() not in (b"gzip", b"x-gzip"):
        raise InvalidRequest("The only Content-Encoding that Shunter reads is gzip.")
    inflate = gzip.GzipFile(fileobj=io.BytesIO(body)).read
    try:
        return await asyncio.to_thread(inflate, at_most) if len(body) > _INFLATE_ON_A_THREAD else inflate(at_most)
    except (OSError, EOFError, zlib.error):
        raise InvalidRequest("Content-Encoding says gzip, but the body is not gzip or is cut short.") from None
