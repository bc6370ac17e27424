"""The HTTP server behind every port that Shunter opens. It is uvicorn, with limits on each connection."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

import uvicorn

from shunter.execution.relay.side_loop import side_loop
from shunter_api.server.connection import Connection

if TYPE_CHECKING:
    from starlette.types import ASGIApp

T = TypeVar("T")

_TICKS_PER_SECOND = 10


class _Server(uvicorn.Server):
    def capture_signals(self) -> nullcontext[None]:  # type: ignore[override]
        return nullcontext()  # uvicorn would wait for open requests before it told anyone to end them

    async def on_tick(self, counter: int) -> bool:
        # Timeouts count these ticks, so the time for which a train blocks the event loop is not held against callers.
        if counter % _TICKS_PER_SECOND == 0:
            for connection in list(self.server_state.connections):
                if isinstance(connection, Connection):
                    connection.count_second()
        return await super().on_tick(counter)


@asynccontextmanager
async def http_server(api: "ASGIApp", listener: socket.socket, **options: Any) -> AsyncIterator[uvicorn.Server]:
    config = uvicorn.Config(
        api,
        http=Connection,
        interface="asgi3",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=4096,
        **{"ws": "none", **options},
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield server
    finally:
        server.should_exit = True
        await serving


@asynccontextmanager
async def threaded_http_server(api: "ASGIApp", listener: socket.socket, **options: Any) -> AsyncIterator[None]:
    """A server on another thread's event loop, so that it answers while a train blocks this one."""
    server = AsyncExitStack()
    await on_server_thread(server.enter_async_context(http_server(api, listener, **options)))
    try:
        yield
    finally:
        await on_server_thread(server.aclose())


def on_server_thread(work: Coroutine[Any, Any, T]) -> Awaitable[T]:
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, side_loop()))
