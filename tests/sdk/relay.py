"""A loopback HTTP relay between the SDK and a real server. It records requests, and misbehaves when told to."""

import http.client
import json
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

CLOSE_UNREAD = "close the connection, as an idle timeout does, and pass nothing on"
LOSE_ANSWER = "pass the request on, then close the connection without the answer"
PASS = "pass the request on"


@dataclass
class Answer:
    """Given in place of the server's answer."""

    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b"<html>From the proxy</html>"


@dataclass
class Seen:
    method: str
    target: str
    headers: object
    body: bytes
    connection: int
    status: int | None = None

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def action(self):
        return self.path.rpartition("/")[2]

    def json(self):
        return json.loads(self.body)


class Relay(ThreadingHTTPServer):
    """Each request takes the next of `script`, and passes when that is empty."""

    request_queue_size = 256

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = urlsplit(upstream).netloc
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.seen = deque(), []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A caller that has left is what some tests are about."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen = Seen(self.command, self.path, self.headers, body, self.client_address[1])
        self.server.seen.append(seen)
        step = self.server.script.popleft() if self.server.script else PASS
        answer = self.ask_upstream(body) if step in (PASS, LOSE_ANSWER) else step
        if step in (CLOSE_UNREAD, LOSE_ANSWER):
            self.close_connection = True
            return
        seen.status = answer.status
        self.send_response_only(answer.status)
        for name, value in {**answer.headers, "content-length": len(answer.body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    do_GET = do_POST = do_PUT = do_DELETE = relay

    def ask_upstream(self, body):
        upstream = http.client.HTTPConnection(self.server.upstream, timeout=60)
        try:
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            headers.pop("transfer-encoding", None)
            return Answer(response.status, headers, response.read())
        finally:
            upstream.close()

    def log_message(self, *arguments):
        pass
