"""Reading request bodies: under their cap, within their deadline, and within one budget for all of them."""

import asyncio
import time
from typing import Any

from shunter.errors import InputTooLarge, RequestTooLarge, Unavailable
from shunter.settings import Settings
from shunter_api.http.call import Call, CallerLeft

_SMALL = 4096  # max_waiting_requests bounds these, so that a few large bodies cannot keep them out
_DEADLINE_CHECK = 0.25


class Overloaded(Unavailable):
    def __init__(self) -> None:
        super().__init__("This replica is overloaded. Try again shortly.")


class Bodies:
    def __init__(self, settings: Settings) -> None:
        self._cap = settings.max_request_body_bytes
        self._input_cap = settings.max_input_json_bytes
        self._timeout = settings.request_body_timeout
        self._room = max(settings.max_buffered_bytes, self._cap)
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
        declared, kept_up_to = call.declared_length or 0, self._input_cap if input_of else self._cap
        if declared > self._cap:
            raise self._too_large()
        if input_of and declared > kept_up_to:
            raise InputTooLarge(input_of, declared, kept_up_to)
        if declared > _SMALL:
            self._take_room(call, declared)
        body, size = await self._receive(call, kept_up_to)
        if input_of and size > kept_up_to:
            raise InputTooLarge(input_of, size, kept_up_to)
        return body

    def release(self, call: Call) -> None:
        self._room += call.buffered

    async def _receive(self, call: Call, kept_up_to: int) -> tuple[bytes, int]:
        call.expects_continue = False
        task = asyncio.current_task()
        assert task
        self._watch(task)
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
                    if size > _SMALL and size > call.buffered:
                        self._take_room(call, size)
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

    def _take_room(self, call: Call, size: int) -> None:
        if size - call.buffered > self._room:
            raise Overloaded
        self._room -= size - call.buffered
        call.buffered = size

    def _too_large(self) -> RequestTooLarge:
        return RequestTooLarge(f"The body is over the {self._cap} bytes that max_request_body_bytes allows.")

    def _watch(self, task: asyncio.Task[Any]) -> None:
        """One timer serves every read: nearly all of them end at once, and a timer each would be most of their cost."""
        self._deadlines[task] = time.monotonic() + self._timeout
        if self._checked_on is not (loop := task.get_loop()):
            self._checked_on = loop
            loop.call_later(_DEADLINE_CHECK, self._cancel_the_late, loop)

    def _cancel_the_late(self, loop: asyncio.AbstractEventLoop) -> None:
        now = time.monotonic()
        for task in [task for task, deadline in self._deadlines.items() if deadline < now]:
            del self._deadlines[task]
            task.cancel()
        if self._deadlines:
            loop.call_later(_DEADLINE_CHECK, self._cancel_the_late, loop)
        else:
            self._checked_on = None
