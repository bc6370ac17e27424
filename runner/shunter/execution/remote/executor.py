"""The worker's side of a remote run: one WebSocket for each attempt.

The runner has no lease of its own. Each of its pings is answered with a permit that ends when the worker would
itself have to stop the job, so the worker always knows by when the work must have stopped, whatever the network does.
"""

import asyncio
import contextvars
import functools
import ssl
import time
from concurrent.futures import Future
from contextlib import suppress

import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from shunter.core.jobs import ErrorCode
from shunter.errors import Unauthenticated
from shunter.execution.failure import Failed, Failure, Interrupted, Lost, NotDelivered
from shunter.execution.host import Host
from shunter.execution.output_cap import STORED_FORM_FACTOR
from shunter.execution.relay.messages import Ended, GaveUp, Hello, Permit, Ping, encode
from shunter.execution.relay.side_loop import side_loop
from shunter.execution.relay.worker_end import WorkerEnd, start_message
from shunter.execution.remote import PATH, Remote, signing
from shunter.execution.run import Run
from shunter.trains.spec import TrainSpec

_TIME_TO_CONNECT = 5.0
_LONGEST_PING_GAP = 2.0
# As shares of the lease. The last two count from the permit's end, and fall before the worker's own exit.
_PING_EVERY, _LONGEST_PERMIT, _EXIT_AFTER, _GONE_AFTER = 1 / 8, 0.75, 0.1, 0.15
_ENVELOPE = 256  # what a signed answer adds to a junction's result
_ROOM_FOR_A_FAILURE = 1 << 20
_BROKEN = (OSError, WebSocketException, Unauthenticated, ValueError)


class RemoteExecutor:
    def __init__(self, remote: Remote, app: Host) -> None:
        self._remote = remote
        self._app = app

    async def execute(self, train: TrainSpec, stored_input: bytes, run: Run) -> bytes:
        run.note_waiting()
        return await _RemoteAttempt(self._remote, self._app, train, run).execute(stored_input)


class _RemoteAttempt:
    """The connection lives on the side loop, so that permits are renewed even while a train blocks the worker's."""

    def __init__(self, remote: Remote, app: Host, train: TrainSpec, run: Run) -> None:
        self._remote = remote
        self._settings = app.settings
        self._train = train
        self._run = run
        self._loop, self._side = asyncio.get_running_loop(), side_loop()
        self._worker_end = WorkerEnd(run, app.trains, self._send)
        self._nonce = signing.new_nonce()
        self._signer = signing.FrameSigner(remote.key, self._nonce, signs=signing.REQUEST)
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._hello_received: Future[Hello] = Future()
        self._permit_ends = 0.0  # by this machine's monotonic clock, at the latest

    async def execute(self, stored_input: bytes) -> bytes:
        session = contextvars.Context().run(asyncio.run_coroutine_threadsafe, self._session(), self._side)
        try:
            hello = await asyncio.wrap_future(self._hello_received)
            start = start_message(self._train, stored_input, self._run, self._settings)
            start.max_result_bytes = min(start.max_result_bytes, hello.max_message_bytes - _ENVELOPE)
            self._worker_end.longest_part = start.max_result_bytes
            if len(request := encode(start)) > hello.max_message_bytes - _ENVELOPE:
                message = f"The input is over the {hello.max_message_bytes} of the runner's max_request_body_bytes."
                raise Failed(Failure(ErrorCode.TRAIN_FAILED, message, final=True))
        except BaseException:
            session.cancel()
            raise
        self._run.note_started()
        self._side.call_soon_threadsafe(self._renew, hello.at)
        self._send(request)
        return await self._worker_end.output(on_stop=lambda: None)

    def _send(self, message: bytes) -> None:
        self._side.call_soon_threadsafe(self._outbox.put_nowait, message)

    # The rest runs on the side loop.

    async def _session(self) -> None:
        connection = None
        try:
            try:
                async with asyncio.timeout(_TIME_TO_CONNECT):
                    connection = await self._connect()
                    hello = await self._hello(connection)
            except Exception as error:
                if self._hello_received.set_running_or_notify_cancel():
                    self._hello_received.set_exception(NotDelivered(f"{self._remote.url}: {_reason(error)}"))
                return
            if self._hello_received.set_running_or_notify_cancel():
                self._hello_received.set_result(hello)
                await self._relay(connection)
        finally:
            if connection:
                connection.transport.abort()

    async def _connect(self) -> ClientConnection:
        remote = self._remote
        return await connect(
            f"ws{remote.url.removeprefix('http')}{PATH}",
            host=remote.host,  # which also rules out a redirect to anywhere else
            port=remote.port,
            ssl=_tls() if remote.secure else None,
            additional_headers={signing.HEADER: signing.opening(remote.key, self._nonce)},
            max_size=STORED_FORM_FACTOR * self._settings.max_request_body_bytes + _ROOM_FOR_A_FAILURE,
            proxy=None,
            compression=None,
            ping_interval=None,
            open_timeout=None,
            close_timeout=1,
        )

    async def _hello(self, connection: ClientConnection) -> Hello:
        hello = self._signer.check(await connection.recv())
        if not isinstance(hello, Hello) or self._train.name not in hello.trains:
            raise LookupError(f"The runner has no train named {self._train.name}.")
        self._signer.bind(hello)
        return hello

    async def _relay(self, connection: ClientConnection) -> None:
        writing = asyncio.create_task(self._write(connection))
        try:
            end = await self._read(connection)
        except _BROKEN as error:
            end = Lost(f"The connection to {self._remote.url} broke: {_reason(error)}")
        finally:
            writing.cancel()
        if isinstance(end, Ended):
            self._loop.call_soon_threadsafe(self._worker_end.receive, end)
            await connection.close()  # the runner hangs up first, so this machine does not run out of ports
            return
        if isinstance(end, GaveUp):
            kind, why = (
                (Interrupted, "is shutting down") if end.shutting_down else (Lost, "lost touch with this worker")
            )
            end = kind(f"The runner at {self._remote.url} {why}, and stopped the train.")
        elif self._run.must_not_overlap:
            connection.transport.abort()
            await asyncio.sleep(self._permit_ends + _GONE_AFTER * self._settings.lease - time.monotonic())
        self._loop.call_soon_threadsafe(self._worker_end.fail, end)

    async def _read(self, connection: ClientConnection) -> Ended | GaveUp | Lost:
        while True:
            async with asyncio.timeout(_LONGEST_PERMIT * self._settings.lease):
                message = self._signer.check(await connection.recv())
            if isinstance(message, Ended | GaveUp):
                return message
            if isinstance(message, Ping):
                self._renew(message.at)
            else:
                self._loop.call_soon_threadsafe(self._worker_end.receive, message)

    async def _write(self, connection: ClientConnection) -> None:
        with suppress(*_BROKEN):  # the reader finds out too
            while True:
                body = await self._outbox.get()
                await connection.send(self._signer.sign(body))

    def _renew(self, asked_at: float) -> None:
        """A permit counts from when the runner asked, so one that is delayed on its way allows no more."""
        lease = self._settings.lease
        left = min(self._run.lease_left(), _LONGEST_PERMIT * lease)
        if left > 0 or not self._permit_ends:
            self._permit_ends = max(self._permit_ends, time.monotonic() + left)
            exit_at = asked_at + left + _EXIT_AFTER * lease if self._run.must_not_overlap else None
            permit = Permit(asked_at + left, exit_at, min(_PING_EVERY * lease, _LONGEST_PING_GAP))
            self._outbox.put_nowait(encode(permit))


@functools.cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _reason(error: Exception) -> str:
    if isinstance(error, InvalidStatus):
        with suppress(msgspec.DecodeError, TypeError, KeyError):
            return f"{error.response.status_code}, {msgspec.json.decode(error.response.body)['detail'][:200]}"
    return "no answer in time" if isinstance(error, TimeoutError) else str(error)
