"""Combines concurrent enqueues into batch requests.

Calls for one train under one credential form a group. A group sends the calls that are waiting as soon as it may
start another request. It never waits for more calls, so a lone one leaves at once, on the ordinary enqueue route.
"""

import asyncio
import contextvars
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from shunter_client import routes
from shunter_client.batches import MOST_BYTES, MOST_ITEMS, send_batch
from shunter_client.errors import ShunterError
from shunter_client.exchange import Call, Exchange
from shunter_client.items import Entry
from shunter_client.models import Enqueued

_REQUESTS_AT_ONCE = 2
_SLOW = 0.05  # a request that takes longer no longer delays its group: its hook may take many seconds


Group = tuple[str, str]  # a train's name and a credential


@dataclass(slots=True)
class _Caller:
    entry: Entry
    answer: asyncio.Future[Enqueued[Any]]
    context: contextvars.Context
    on_cancel: Callable[[], None] | None = None


class EnqueueCombiner:
    def __init__(self, api: Exchange, drive: Callable[[Call[Any], str], Awaitable[Any]]) -> None:
        self._api, self._drive = api, drive
        self._waiting: dict[Group, deque[_Caller]] = {}
        self._requests: dict[Group, int] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def enqueue(self, group: Group, entry: Entry) -> Enqueued[Any]:
        loop = asyncio.get_running_loop()
        caller = _Caller(entry, loop.create_future(), contextvars.copy_context())
        if group not in self._waiting:
            self._waiting[group] = deque()
            loop.call_soon(self._dispatch, group)  # after the callers that are ready to run in this same turn
        self._waiting[group].append(caller)
        try:
            return await caller.answer
        except asyncio.CancelledError:
            if caller.on_cancel:
                caller.on_cancel()
            raise

    async def drain(self) -> None:
        while self._waiting or self._tasks:
            await (asyncio.wait(self._tasks) if self._tasks else asyncio.sleep(0))

    def _dispatch(self, group: Group) -> None:
        while group in self._waiting and self._requests.get(group, 0) < _REQUESTS_AT_ONCE:
            if callers := self._take(group):
                self._start(group, callers)

    def _take(self, group: Group) -> list[_Caller]:
        waiting, size = self._waiting[group], 0
        callers: list[_Caller] = []
        while waiting and len(callers) < MOST_ITEMS and size < MOST_BYTES:
            caller = waiting.popleft()
            if not caller.answer.cancelled():
                callers.append(caller)
                size += len(caller.entry.in_batch)
        if not waiting:
            del self._waiting[group]
        return callers

    def _start(self, group: Group, callers: list[_Caller]) -> None:
        # A shared request belongs to no one caller's trace.
        context = callers[0].context if len(callers) == 1 else contextvars.Context()
        task = asyncio.create_task(self._send(group, callers), context=context)
        self._tasks.add(task)
        self._requests[group] = self._requests.get(group, 0) + 1
        is_counted, listeners = True, len(callers)

        def stop_counting() -> None:
            nonlocal is_counted
            if is_counted:
                is_counted = False
                if others := self._requests.pop(group) - 1:
                    self._requests[group] = others
                self._dispatch(group)

        def on_cancel() -> None:
            nonlocal listeners
            listeners -= 1
            if not listeners:
                task.cancel()

        def on_done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            timer.cancel()
            stop_counting()

        timer = asyncio.get_running_loop().call_later(_SLOW, stop_counting)
        task.add_done_callback(on_done)
        for caller in callers:
            caller.on_cancel = on_cancel

    async def _send(self, group: Group, callers: list[_Caller]) -> None:
        train, authorization = group
        entries = [caller.entry for caller in callers]
        failure: Exception | None = None
        try:
            if len(entries) == 1:
                alone = routes.enqueue_entry(self._api, entries[0].train, entries[0])
                entries[0].result = await self._drive(alone, authorization)
            else:
                await self._drive(send_batch(self._api, train, entries), authorization)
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
