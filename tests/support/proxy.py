"""A TCP proxy on loopback in front of the tests' Postgres, which can fail as networks do."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit


@dataclass(eq=False)
class _Connection:
    client: asyncio.StreamWriter
    server: asyncio.StreamWriter | None = None
    silent: bool = False
    doomed: bool = False
    markers_seen: int = 0

    def close(self):
        for side in filter(None, (self.client, self.server)):
            side.transport.abort()


class Proxy:
    """`with Proxy(url) as proxy`: `proxy.url` leads to the same database. It runs on a thread of its own."""

    def __init__(self, url):
        self._target = urlsplit(url)
        self._connections = set()
        self._mode = "forward"
        self._markers = ()
        self.answer_lost = threading.Event()

    def __enter__(self):
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        starting = asyncio.start_server(self._accept, "127.0.0.1", 0)
        self._listener = asyncio.run_coroutine_threadsafe(starting, self._loop).result()
        address = f"{self._target.netloc.rpartition('@')[0]}@127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        self.url = self._target._replace(netloc=address, query="sslmode=disable").geturl()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._listener.close)
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def cut(self):
        """Reset every connection, and each new one."""
        self._switch("cut", _Connection.close)

    def stall(self):
        """Swallow everything, closes included. The connections of this time never recover."""
        self._switch("stall", lambda connection: setattr(connection, "silent", True))

    def restore(self):
        self._mode = "forward"

    def lose_answer_to(self, *markers):
        """Once these have passed in turn on one connection, either way, the answer is dropped with the connection."""
        self.answer_lost.clear()
        self._markers = markers

    def _serve(self):
        with self._runner:
            self._loop.run_forever()

    def _switch(self, mode, change):
        async def switch():
            self._mode = mode
            for connection in self._connections:
                change(connection)

        asyncio.run_coroutine_threadsafe(switch(), self._loop).result()

    async def _accept(self, from_client, client):
        self._connections.add(connection := _Connection(client, silent=self._mode == "stall"))
        with suppress(OSError, asyncio.CancelledError):
            if self._mode != "cut":
                from_server, connection.server = await asyncio.open_connection(self._target.hostname, self._target.port)
                await asyncio.gather(
                    self._pump(connection, from_client, connection.server), self._pump(connection, from_server, client)
                )
        if not connection.silent:
            connection.close()
            self._connections.discard(connection)

    async def _pump(self, connection, source, sink):
        while data := await source.read(1 << 20):
            if self._markers and self._markers[connection.markers_seen] in data:
                connection.markers_seen += 1
                if connection.markers_seen == len(self._markers):
                    self._markers, connection.doomed = (), True
            if connection.doomed and sink is connection.client:
                if data[-6:-1] == b"Z\0\0\0\5":  # ReadyForQuery: the server has committed
                    self.answer_lost.set()
                    break
            elif not connection.silent:
                sink.write(data)
        if not connection.silent:
            sink.close()
