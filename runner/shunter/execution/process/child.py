"""The program of a pool process: load the app, then run one train at a time until the worker hangs up."""

import asyncio
import faulthandler
import gc
import os
import signal
import socket
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

import msgspec
import uvloop

from shunter.app import App
from shunter.errors import ConfigurationError
from shunter.execution.bus import TrainBus
from shunter.execution.failure import storable, text_of
from shunter.execution.process.pipe import Pipe
from shunter.execution.process.recipe import Recipe, follow
from shunter.execution.relay.messages import Ended, Message, Ready, Start, encode
from shunter.execution.relay.relayed import RelayedRun
from shunter.execution.relay.side_loop import side_loop


class _Listener:
    """Apart from its construction, it lives on the side loop."""

    def __init__(self) -> None:
        self.app: App | None = None
        self.loop = uvloop.new_event_loop()
        self.hung_up = asyncio.Event()
        self.pipe = Pipe(self._hear, self._on_close)
        self._run: RelayedRun | None = None

    def _hear(self, message: Message) -> None:
        if isinstance(message, Start):
            assert self.app
            self._run = RelayedRun(message, self.app.trains, self.pipe.send, self.loop)
            self._run.begin(self.app.bus).add_done_callback(self._on_end)
        elif self._run:
            self._run.hear(message)

    def _on_end(self, ended: asyncio.Future[Ended]) -> None:
        self._run = None
        self.pipe.send(encode(ended.result()))

    def _on_close(self) -> None:
        if self._run or not self.app:
            _leave()
        self.loop.call_soon_threadsafe(self.hung_up.set)


def main(descriptor: int) -> NoReturn:
    TrainBus.in_pool_process = True
    faulthandler.enable()
    # A service manager signals every process of the service, but it is the worker that decides how long jobs get.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    os.set_inheritable(descriptor, False)
    recipe, listener = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Recipe), _Listener()
    asyncio.run_coroutine_threadsafe(listener.pipe.open(socket.socket(fileno=descriptor)), side_loop()).result()

    async def serve(app: App) -> None:
        async with app.executing(recipe.pooled):
            gc.freeze()
            listener.app = app
            side_loop().call_soon_threadsafe(listener.pipe.send, encode(Ready()))
            await listener.hung_up.wait()

    try:
        serving = listener.loop.create_task(serve(follow(recipe)))
        while not serving.done():
            with suppress(SystemExit, KeyboardInterrupt):  # asyncio lets these out of any task that a train starts
                listener.loop.run_until_complete(serving)
        serving.result()
    except BaseException as error:
        problem = text_of(error)
        if not isinstance(error, ConfigurationError):
            traceback.print_exc()
            problem = storable(f"{type(error).__name__}: {problem}")
        if not listener.app:
            side_loop().call_soon_threadsafe(listener.pipe.send, encode(Ready(problem)))
            while True:
                signal.pause()  # the worker kills it, once it has read why
    _leave()


def _leave() -> NoReturn:
    """Whatever the trains started goes too."""
    os.killpg(0, signal.SIGKILL)
    raise SystemExit
