"""What `shunter serve` and `shunter worker` share: start, wait for a signal, and stop in order."""

import logging
import os
import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext

from shunter import App
from shunter_api.cli import process
from shunter_api.cli.process import Address
from shunter_api.probes import ProbeApi, Probed, ProbedApp

log = logging.getLogger("shunter")


def run_until_stopped(
    app: App,
    running: AbstractAsyncContextManager[App],
    metrics: Address | None,
    once_running: Callable[[], AbstractAsyncContextManager[None]],
) -> None:
    async def main() -> bool:
        stop, probed = process.stop_signal(), ProbedApp(app, started=False)
        async with metrics_port(probed, metrics), AsyncExitStack() as stack:
            with process.explaining_outage(app.settings):
                worker = (await stack.enter_async_context(running)).runtime.worker
            await stack.enter_async_context(once_running())
            probed.started = True
            process.settle_memory()
            await stop.wait()
            log.info("Shutting down. Running jobs get %g s.", app.settings.shutdown_grace)
        return bool(worker.running)

    if process.run_to_the_end(main()):
        logging.shutdown()
        os._exit(0)  # the only way to stop a thread


def metrics_port(probed: Probed, address: Address | None) -> AbstractAsyncContextManager[None]:
    if address is None:
        return nullcontext()
    from shunter_api.server import threaded_http_server  # a worker with no port need not load uvicorn

    return threaded_http_server(ProbeApi(probed), process.listen_on(address), timeout_graceful_shutdown=1)


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
