"""Messages over a socket pair. It is apart from the standard streams, so a train may print what it likes."""

import asyncio
import socket
from collections.abc import Callable
from typing import Self, cast

from shunter.execution.relay.messages import Message, decode

_HEADER = 4


class Pipe(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, on_message: Callable[[Message], object], on_close: Callable[[], object]) -> None:
        self._on_message = on_message
        self._on_close = on_close
        self._unread = bytearray()

    async def open(self, end: socket.socket) -> Self:
        await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=end)
        return self

    def send(self, message: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(len(message).to_bytes(_HEADER) + message)

    def close(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        while len(unread) >= (end := _HEADER + int.from_bytes(unread[:_HEADER])):
            message = decode(unread[_HEADER:end])
            del unread[:end]
            self._on_message(message)

    def connection_lost(self, error: Exception | None) -> None:
        self._on_close()
