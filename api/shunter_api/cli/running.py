"""`shunter runner`. Its server has a thread of its own, so it answers while a train blocks the event loop."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

from shunter import App, Remote
from shunter.execution.relay.side_loop import side_loop
from shunter.execution.remote.runner import Runner
from shunter.logs import configure_logging
from shunter_api.cli import process
from shunter_api.cli.serving import http_server, url_of
from shunter_api.runner import RunnerApi

T = TypeVar("T")

log = logging.getLogger("shunter")


def run(target: str, address: process.Address) -> None:
    configure_logging()
    app = process.load_app(target)

    async def main() -> None:
        stop, runner = process.stop_signal(), Runner(app, asyncio.get_running_loop())
        listener = process.listen_on(address)
        async with serving(runner, listener):
            log.info("Running trains for workers on %s.", url_of(listener))
            process.settle_memory()
            await stop.wait()
            log.info("Shutting down. Running jobs get %g s.", app.settings.shutdown_grace)
            if not await _on_the_side(runner.drain()):
                log.warning("Some jobs did not stop. They are redelivered once this process is gone.")
                logging.shutdown()
                os._exit(0)  # the only way to stop a thread

    process.run_to_the_end(main())


@asynccontextmanager
async def serving(runner: Runner, listener: socket.socket) -> AsyncIterator[None]:
    """The probes answer from the first moment, however long the app's start-up callbacks take."""
    app, server = runner.app, AsyncExitStack()
    websockets = {
        "ws": "websockets-sansio",
        "ws_max_size": app.settings.max_request_body_bytes,
        "ws_per_message_deflate": False,
        "ws_ping_interval": None,
    }
    await _on_the_side(server.enter_async_context(http_server(RunnerApi(runner), listener, **websockets)))
    try:
        async with app.executing(_meant_for_runners(app)):
            runner.ready = True
            yield
    finally:
        await _on_the_side(server.aclose())


def _meant_for_runners(app: App) -> list[str]:
    """An app that names no Remote is one that was written for the runner alone."""
    return [train.name for train in app.trains.values() if isinstance(train.policy.executor, Remote)] or [*app.trains]


def _on_the_side(work: Coroutine[Any, Any, T]) -> Awaitable[T]:
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, side_loop()))
