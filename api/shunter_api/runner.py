"""All that a runner serves: the two open probes, and the signed WebSocket that carries a run."""

import secrets
from contextlib import suppress

import msgspec
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from shunter.errors import ShunterError, Unavailable
from shunter.execution.remote import PATH, signing
from shunter.execution.remote.runner import Runner
from shunter_api.http import problems
from shunter_api.routes.status import Status


class RunnerApi:
    """An ASGI application. It never reads the body of a request."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["type"] == "http" and scope["method"] in ("GET", "HEAD") and await self._probe(scope["path"]):
                response = Response(msgspec.json.encode(Status()), media_type="application/json")
                return await response(scope, receive, send)
            seal = self._runner.admit(Headers(scope=scope).get(signing.HEADER))
            if scope["type"] != "websocket" or scope["path"] != PATH:
                raise problems.NotFound
        except ShunterError as error:
            body = msgspec.json.encode(problems.document(error, secrets.token_hex(8)))
            refusal = Response(body, error.status, {"connection": "close"}, problems.MEDIA_TYPE.decode())
            return await refusal(scope, receive, send)
        return await self._carry_run(seal, receive, send)

    async def _probe(self, path: str) -> bool:
        if path == "/healthz" and not await self._runner.is_healthy():
            raise Unavailable("A train has blocked the event loop past its timeout.")
        if path == "/readyz" and not self._runner.ready:
            raise Unavailable("The runner is starting or stopping.")
        return path in ("/healthz", "/readyz")

    async def _carry_run(self, seal: signing.Seal, receive: Receive, send: Send) -> None:
        async def receive_frame() -> bytes | str:
            message = await receive()
            if message["type"] != "websocket.receive":
                raise ConnectionError("The connection closed.")
            frame: bytes | str = message.get("bytes") or ""
            return frame

        async def send_event(**event: object) -> None:
            try:
                await send(event)
            except (OSError, RuntimeError) as error:  # the second is for a connection that the server has closed
                raise ConnectionError("The connection closed.") from error

        await receive()
        with suppress(ConnectionError):
            await send_event(type="websocket.accept")
            await self._runner.serve(seal, receive_frame, lambda frame: send_event(type="websocket.send", bytes=frame))
            await send_event(type="websocket.close")
