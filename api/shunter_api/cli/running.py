"""`shunter runner`. Its server has a thread of its own, so it answers while a train blocks the event loop."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from shunter import Remote
from shunter.execution.bus import ExecutingHost
from shunter.execution.runner_server import Runner
from shunter.logs import configure_logging
from shunter_api.cli import process
from shunter_api.cli.lifecycle import metrics_port, url_of
from shunter_api.runner import ProbedRunner, RunnerApi
from shunter_api.server import on_server_thread, threaded_http_server

log = logging.getLogger("shunter")


def run(target: str, address: process.Address, metrics: process.Address | None) -> None:
    configure_logging()
    app = process.load_app(target)

    async def main() -> None:
        stop, runner = process.stop_signal(), Runner(app, asyncio.get_running_loop())
        listener = process.listen_on(address)
        async with metrics_port(ProbedRunner(runner), metrics), serving(runner, listener):
            log.info("Running trains for workers on %s.", url_of(listener))
            process.settle_memory()
            await stop.wait()
            log.info("Shutting down. Running jobs get %g s.", app.settings.shutdown_grace)
            if not await on_server_thread(runner.drain()):
                log.warning("Some jobs did not stop. They are redelivered once this process is gone.")
                logging.shutdown()
                os._exit(0)  # the only way to stop a thread

    process.run_to_the_end(main())


@asynccontextmanager
async def serving(runner: Runner, listener: socket.socket) -> AsyncIterator[None]:
    """The probes answer from the first moment, however long the app's start-up callbacks take."""
    app = runner.app
    websockets = {
        "ws": "websockets-sansio",
        "ws_max_size": app.settings.max_request_body_bytes,
        "ws_per_message_deflate": False,
        "ws_ping_interval": None,
    }
    async with threaded_http_server(RunnerApi(runner), listener, **websockets), app.executing(_meant_for_runners(app)):
        runner.ready = True
        yield


def _meant_for_runners(app: ExecutingHost) -> list[str]:
    """An app that names no Remote is one that was written for the runner alone."""
    return [train.name for train in app.trains.values() if isinstance(train.policy.executor, Remote)] or [*app.trains]
