"""One HTTP request, straight on ASGI. FastAPI's own request and routing would cost more than the database does."""

import asyncio
import itertools
import re
import secrets
from collections.abc import Awaitable
from typing import TypeVar
from urllib.parse import parse_qsl

from starlette.types import Message, Receive, Scope, Send

from shunter.errors import InvalidRequest
from shunter.principal import Caller

T = TypeVar("T")
Headers = list[tuple[bytes, bytes]]

_USABLE_REQUEST_ID = re.compile(rb"[\w.:-]{1,100}")
_PROCESS, _serial = secrets.token_hex(6), itertools.count(1)


class CallerLeft(Exception):
    pass


class Call:
    caller: Caller | None = None  # once authenticated
    route = "other"  # a label for the metrics, so never the path itself
    train = ""
    status = 0
    buffered = 0  # its share of the buffer budget
    must_close = False

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.receive = receive
        self._send = send
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.path: str = scope["path"].removeprefix(scope.get("root_path", ""))
        given = self.headers.get(b"x-request-id")
        self.id = given.decode() if given and _USABLE_REQUEST_ID.fullmatch(given) else f"{_PROCESS}-{next(_serial):x}"
        # Until the body is asked for, the caller is holding it back, and the connection could not be used again.
        self.expects_continue = b"expect" in self.headers

    @property
    def declared_length(self) -> int | None:
        length = self.headers.get(b"content-length")
        return int(length) if length else None

    def query(self, *known: str) -> dict[str, str]:
        """Refuses a parameter that is unknown or given twice."""
        if not self.scope["query_string"]:
            return {}
        pairs = parse_qsl(self.scope["query_string"].decode("latin-1"), keep_blank_values=True)
        given: dict[str, str] = {}
        for name, value in pairs:
            if name not in known:
                takes = f"It takes {', '.join(known)}." if known else "It takes none."
                raise InvalidRequest(f"The route has no query parameter named {name[:100]!r}. {takes}")
            if name in given:
                raise InvalidRequest(f"{name} is given twice.")
            given[name] = value
        return given

    def idempotency_key(self) -> str | None:
        if (key := self.headers.get(b"idempotency-key")) is None:
            return None
        if len(self.headers) < len(self.scope["headers"]) and any(
            name == b"idempotency-key" and value != key for name, value in self.scope["headers"]
        ):
            raise InvalidRequest("Idempotency-Key is given twice.")
        return key.decode("utf-8", "surrogateescape")

    async def unless_caller_leaves(self, work: Awaitable[T]) -> T:
        """Cancels `work` on a disconnect. The body must have been read."""
        task, left = asyncio.current_task(), False
        assert task

        async def watch() -> None:
            nonlocal left
            while (await self.receive())["type"] != "http.disconnect":
                pass
            left = True
            task.cancel()

        watcher = asyncio.create_task(watch())
        try:
            return await work
        except asyncio.CancelledError:
            if left and task.uncancel() == 0:
                raise CallerLeft from None
            raise
        finally:
            watcher.cancel()

    async def respond(
        self, status: int, body: bytes, headers: Headers, media_type: bytes = b"application/json"
    ) -> None:
        headers += [(b"content-type", media_type), (b"content-length", b"%d" % len(body))]
        await self.send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    def send(self, message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = headers = [*message.get("headers", ()), (b"x-request-id", self.id.encode())]
            if self.must_close or self.expects_continue:
                headers.append((b"connection", b"close"))
        return self._send(message)
