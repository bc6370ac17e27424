"""Folds concurrent enqueues into batch requests.

Calls for one train under one credential form a lane. A lane sends whatever has gathered as soon as it has room for
another request. It never waits for company, so a lone call leaves at once, on the ordinary enqueue route.
"""

import asyncio
import contextvars
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from shunter_client import routes
from shunter_client.batches import MOST_BYTES, MOST_ITEMS, send_batch
from shunter_client.errors import ShunterError
from shunter_client.exchange import Call, Exchange
from shunter_client.items import Entry
from shunter_client.models import Enqueued

_REQUESTS_AT_ONCE = 2
_SLOW = 0.05  # a request that takes longer no longer holds its lane up: its hook may take many seconds


class Lane(NamedTuple):
    train: str
    authorization: str


@dataclass(slots=True)
class _Caller:
    entry: Entry
    answer: asyncio.Future[Enqueued[Any]]
    context: contextvars.Context
    on_leaving: Callable[[], None] | None = None


class Folder:
    def __init__(self, api: Exchange, drive: Callable[[Call[Any], str], Awaitable[Any]]) -> None:
        self._api, self._drive = api, drive
        self._waiting: dict[Lane, deque[_Caller]] = {}
        self._requests: dict[Lane, int] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def enqueue(self, lane: Lane, entry: Entry) -> Enqueued[Any]:
        loop = asyncio.get_running_loop()
        caller = _Caller(entry, loop.create_future(), contextvars.copy_context())
        if lane not in self._waiting:
            self._waiting[lane] = deque()
            loop.call_soon(self._dispatch, lane)  # after the callers that are ready to run in this same turn
        self._waiting[lane].append(caller)
        try:
            return await caller.answer
        except asyncio.CancelledError:
            if caller.on_leaving:
                caller.on_leaving()
            raise

    async def drain(self) -> None:
        while self._waiting or self._tasks:
            await (asyncio.wait(self._tasks) if self._tasks else asyncio.sleep(0))

    def _dispatch(self, lane: Lane) -> None:
        while lane in self._waiting and self._requests.get(lane, 0) < _REQUESTS_AT_ONCE:
            if callers := self._take(lane):
                self._start(lane, callers)

    def _take(self, lane: Lane) -> list[_Caller]:
        waiting, size = self._waiting[lane], 0
        callers: list[_Caller] = []
        while waiting and len(callers) < MOST_ITEMS and size < MOST_BYTES:
            caller = waiting.popleft()
            if not caller.answer.cancelled():
                callers.append(caller)
                size += len(caller.entry.in_batch)
        if not waiting:
            del self._waiting[lane]
        return callers

    def _start(self, lane: Lane, callers: list[_Caller]) -> None:
        # A shared request belongs to no one caller's trace.
        context = callers[0].context if len(callers) == 1 else contextvars.Context()
        task = asyncio.create_task(self._send(lane, callers), context=context)
        self._tasks.add(task)
        self._requests[lane] = self._requests.get(lane, 0) + 1
        holds_lane, listeners = True, len(callers)

        def make_room() -> None:
            nonlocal holds_lane
            if holds_lane:
                holds_lane = False
                if others := self._requests.pop(lane) - 1:
                    self._requests[lane] = others
                self._dispatch(lane)

        def on_leaving() -> None:
            nonlocal listeners
            listeners -= 1
            if not listeners:
                task.cancel()

        def on_done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            timer.cancel()
            make_room()

        timer = asyncio.get_running_loop().call_later(_SLOW, make_room)
        task.add_done_callback(on_done)
        for caller in callers:
            caller.on_leaving = on_leaving

    async def _send(self, lane: Lane, callers: list[_Caller]) -> None:
        entries = [caller.entry for caller in callers]
        failure: Exception | None = None
        try:
            if len(entries) == 1:
                alone = routes.enqueue_entry(self._api, lane.train, entries[0])
                entries[0].result = await self._drive(alone, lane.authorization)
            else:
                await self._drive(send_batch(self._api, lane.train, entries), lane.authorization)
        except Exception as error:
            failure = error
        finally:
            for caller in callers:
                _answer(caller, failure)


def _answer(caller: _Caller, failure: Exception | None) -> None:
    result = caller.entry.result or failure
    if caller.answer.done():
        return
    if isinstance(result, Enqueued):
        caller.answer.set_result(result)
    elif result is None:
        caller.answer.cancel()
    else:
        caller.answer.set_exception(result.for_key(caller.entry.key) if isinstance(result, ShunterError) else result)
