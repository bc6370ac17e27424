"""`shunter serve` and `shunter worker`: start, wait for a signal, and stop in order."""

import asyncio
import ipaddress
import json
import logging
import os
import shlex
import socket
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from shunter import App, Settings
from shunter.errors import ConfigurationError
from shunter.logs import configure_logging
from shunter.principal import EVERY_ROLE, OPERATOR
from shunter_api import create_api
from shunter_api.auth.keys import LOCAL_KEY_FILE, local_key
from shunter_api.cli import process
from shunter_api.cli.process import Address
from shunter_api.examples import example_of
from shunter_api.metrics_port import metrics_port

log = logging.getLogger("shunter")

_KEEP_ALIVE = 75  # longer than the idle limits of clients and load balancers, so that they are the ones to close


def serve(target: str, address: Address, worker: bool, metrics: Address | None) -> None:
    configure_logging()
    app = process.load_app(target)
    listener, key = process.listen_on(address), None
    if not (app.settings.api_keys or app.settings.jwt_issuer or app.authenticator):
        if not ipaddress.ip_address(listener.getsockname()[0]).is_loopback:
            raise ConfigurationError(
                f"Refusing to serve on {address[0]} with no authentication. "
                "Set SHUNTER_API_KEYS (see `shunter keys new`) or the SHUNTER_JWT_* settings."
            )
        key = local_key()
        local = {"name": "local", "key": key, "roles": [EVERY_ROLE, OPERATOR]}
        app.settings = Settings(**{**dict(app.settings), "api_keys": [local]})

    @asynccontextmanager
    async def api() -> AsyncIterator[None]:
        async with http_server(create_api(app), listener) as server:
            log.info("Serving %d trains on %s, with %s.", len(app.trains), url_of(listener), app.settings.database_name)
            if key:
                print(_welcome(app, url_of(listener), key), flush=True)
            yield
            # Requests are served while the worker drains, and those still open then get what is left of the grace.
            deadline = time.monotonic() + app.settings.shutdown_grace
            await app.runtime.begin_shutdown()
            server.config.timeout_graceful_shutdown = max(round(deadline - time.monotonic()), 1)

    _run(app, app.running(worker), metrics, api)


def work(target: str, trains: Sequence[str], metrics: Address | None) -> None:
    configure_logging()
    app = process.load_app(target)

    def announce() -> AbstractAsyncContextManager[None]:
        log.info("Working on %d trains, with %s.", len(app.runtime.worker.trains), app.settings.database_name)
        return nullcontext()

    _run(app, app.running(trains=trains), metrics, announce)


class _Server(uvicorn.Server):
    def capture_signals(self) -> nullcontext[None]:  # type: ignore[override]
        return nullcontext()  # uvicorn would wait for open requests before it told anyone to end them


@asynccontextmanager
async def http_server(api: ASGIApp, listener: socket.socket, **options: Any) -> AsyncIterator[uvicorn.Server]:
    config = uvicorn.Config(
        api,
        http="httptools",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=4096,
        timeout_keep_alive=_KEEP_ALIVE,
        **{"ws": "none", **options},
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield server
    finally:
        server.should_exit = True
        await serving


def _run(
    app: App,
    running: AbstractAsyncContextManager[App],
    metrics: Address | None,
    front: Callable[[], AbstractAsyncContextManager[None]],
) -> None:
    async def main() -> bool:
        stop, serving = process.stop_signal(), threading.Event()
        async with AsyncExitStack() as stack:
            if metrics:
                stack.enter_context(metrics_port(process.listen_on(metrics), app, serving))
            with process.explaining_outage(app.settings):
                worker = (await stack.enter_async_context(running)).runtime.worker
            await stack.enter_async_context(front())
            serving.set()
            process.settle_memory()
            await stop.wait()
            log.info("Shutting down. Running jobs get %g s.", app.settings.shutdown_grace)
        return bool(worker.running)

    if process.run_to_the_end(main()):
        logging.shutdown()
        os._exit(0)  # the only way to stop a thread


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _welcome(app: App, url: str, key: str) -> str:
    lines = [
        "",
        f"No authentication is configured, so this key may do everything. It is kept in {LOCAL_KEY_FILE}.",
        "",
        f"  {key}",
        "",
    ]
    if train := next(iter(app.trains.values()), None):
        route = f"{url}/v1/trains/{train.name}/{'enqueue' if train.must_be_queued else 'run'}"
        example = shlex.quote(json.dumps(example_of(train.input_schema)))
        lines += ["Try a train:", "", f"  curl {route} -H 'Authorization: Bearer {key}' -d {example}", ""]
    return "\n".join([*lines, f"Sign in to the dashboard with the same key: {url}/ui", ""])
