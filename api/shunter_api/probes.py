"""`/healthz`, `/readyz` and `/metrics`, for every kind of process. This needs no web framework."""

import asyncio
import secrets
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST

from shunter import App
from shunter.errors import ShunterError, Unavailable
from shunter.runtime import Runtime
from shunter_api.http import problems

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send

PROBES = ("/healthz", "/readyz")

_SCRAPE_TIMEOUT = 4.0


@dataclass
class Status:
    status: Literal["ok"] = "ok"


class Probed(Protocol):
    """A process that can be probed from any thread. A check that fails raises `Unavailable`."""

    async def check_health(self) -> None: ...

    async def check_readiness(self) -> None: ...

    async def scrape(self) -> bytes: ...


class ProbedApp:
    """A server or a worker. Make it on the event loop that runs the app."""

    def __init__(self, app: App, *, started: bool = True) -> None:
        self.started = started
        self._app = app
        self._loop = asyncio.get_running_loop()

    async def check_health(self) -> None:
        if self.started and self._app.is_running and not self._app.runtime.healthy:
            raise Unavailable(
                "The event loop is stuck, the worker cannot run jobs, or a background task keeps failing."
            )

    async def check_readiness(self) -> None:
        if (runtime := self._runtime()).shutdown.begun:
            raise Unavailable("Shutting down.")
        if not runtime.ready:
            raise Unavailable(runtime.store.database.health.problem or "The database is unavailable.")

    async def scrape(self) -> bytes:
        runtime = self._runtime()
        try:
            async with asyncio.timeout(_SCRAPE_TIMEOUT):
                return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(runtime.scrape(), self._loop))
        except TimeoutError:  # the app's loop is blocked, so the queue's figures are those of the last scrape
            return runtime.metrics.render()

    def _runtime(self) -> Runtime:
        if not (self.started and self._app.is_running):
            raise Unavailable("Shunter is starting or stopping.")
        return self._app.runtime


async def probe(process: Probed, path: str) -> tuple[bytes, str]:
    """The answer's body and media type."""
    match path:
        case "/metrics":
            return await process.scrape(), CONTENT_TYPE_LATEST
        case "/healthz":
            await process.check_health()
        case "/readyz":
            await process.check_readiness()
        case _:
            raise problems.NotFound
    return msgspec.json.encode(Status()), "application/json"


class ProbeApi:
    """An ASGI application with no authentication. It never reads the body of a request."""

    def __init__(self, process: Probed) -> None:
        self._process = process

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        try:
            if scope["method"] not in ("GET", "HEAD"):
                raise problems.MethodNotAllowed("GET, HEAD")
            body, media_type = await probe(self._process, scope["path"])
        except ShunterError as error:
            await refuse(scope, send, error)
        else:
            await _respond(scope, send, 200, body, [(b"content-type", media_type.encode())])


async def refuse(scope: "Scope", send: "Send", error: ShunterError) -> None:
    body = msgspec.json.encode(problems.document(error, secrets.token_hex(8)))
    headers = [*problems.headers_for(error), (b"content-type", problems.MEDIA_TYPE)]
    await _respond(scope, send, error.status, body, headers)


async def _respond(scope: "Scope", send: "Send", status: int, body: bytes, headers: list[tuple[bytes, bytes]]) -> None:
    kind = "websocket.http" if scope["type"] == "websocket" else "http"
    headers += [(b"content-length", b"%d" % len(body)), (b"connection", b"close")]
    await send({"type": f"{kind}.response.start", "status": status, "headers": headers})
    await send({"type": f"{kind}.response.body", "body": body})
