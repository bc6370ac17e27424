"""The open port for probes and metrics. It has threads of its own, so it answers while a train blocks the loop."""

import asyncio
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST

from shunter import App
from shunter.errors import ShunterError, Unavailable
from shunter_api.http import problems
from shunter_api.routes.status import Status, check_health, check_readiness

_SCRAPE_PATIENCE = 4.0


class _Server(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, app: App, serving: threading.Event) -> None:
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.app = app
        self.serving = serving
        self.loop = asyncio.get_running_loop()

    def handle_error(self, *_: object) -> None:
        """A prober that hangs up early is no news."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        try:
            status, headers, (media_type, body) = 200, [], self._answer(self.path.partition("?")[0])
        except ShunterError as error:
            status, headers, media_type = error.status, problems.headers_for(error), problems.MEDIA_TYPE.decode()
            body = msgspec.json.encode(problems.document(error, secrets.token_hex(8)))
        self.send_response(status)
        for name, value in headers:
            self.send_header(name.decode(), value.decode())
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass

    def _answer(self, path: str) -> tuple[str, bytes]:
        if path not in ("/healthz", "/readyz", "/metrics"):
            raise problems.NotFound
        if not (self.server.serving.is_set() and self.server.app.is_running):
            if path == "/healthz":
                return "application/json", msgspec.json.encode(Status())
            raise Unavailable("Shunter is starting or stopping.")
        runtime = self.server.app.runtime
        if path != "/metrics":
            return "application/json", msgspec.json.encode(
                (check_health if path == "/healthz" else check_readiness)(runtime)
            )
        try:
            return CONTENT_TYPE_LATEST, asyncio.run_coroutine_threadsafe(runtime.scrape(), self.server.loop).result(
                _SCRAPE_PATIENCE
            )
        except TimeoutError:
            return CONTENT_TYPE_LATEST, runtime.metrics.render()


@contextmanager
def metrics_port(listener: socket.socket, app: App, serving: threading.Event) -> Iterator[None]:
    with _Server(listener, app, serving) as server:
        threading.Thread(target=server.serve_forever, args=(0.2,), name="shunter-metrics", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
