"""All that a runner serves: the two open probes, and the signed WebSocket that carries a run."""

from contextlib import suppress

from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from shunter.errors import ShunterError, Unavailable
from shunter.execution.remote import PATH, signing
from shunter.execution.runner_server import Runner
from shunter_api.http import problems
from shunter_api.probes import PROBES, ProbeApi, refuse


class ProbedRunner:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    async def check_health(self) -> None:
        if not await self._runner.is_healthy():
            raise Unavailable("A train has blocked the event loop past its timeout.")

    async def check_readiness(self) -> None:
        if not self._runner.ready:
            raise Unavailable("The runner is starting or stopping.")

    async def scrape(self) -> bytes:
        return self._runner.render_metrics()


class RunnerApi:
    """An ASGI application. It never reads the body of a request."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._probes = ProbeApi(ProbedRunner(runner))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["method"] in ("GET", "HEAD") and scope["path"] in PROBES:
            return await self._probes(scope, receive, send)
        try:
            signer = self._runner.admit(Headers(scope=scope).get(signing.HEADER))
            if scope["type"] != "websocket" or scope["path"] != PATH:
                raise problems.NotFound
        except ShunterError as error:
            return await refuse(scope, send, error)
        return await self._carry_run(signer, receive, send)

    async def _carry_run(self, signer: signing.FrameSigner, receive: Receive, send: Send) -> None:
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
            await self._runner.serve(
                signer, receive_frame, lambda frame: send_event(type="websocket.send", bytes=frame)
            )
            await send_event(type="websocket.close")
