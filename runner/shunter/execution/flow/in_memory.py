"""The waits of a run that has no job. Nothing is kept, and it is never suspended."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol
from uuid import UUID

from shunter.execution.failure import CannotWait
from shunter.execution.wait_requests import (
    BeginWait,
    CancelWait,
    Check,
    EndWait,
    FailedChild,
    Linger,
    Outcome,
    Reply,
    Request,
)

_SHORTEST_POLL, _LONGEST_POLL = 0.005, 0.2


class Children(Protocol):
    async def outcome(self, ids: Sequence[UUID], ended: list[bytes | FailedChild], stops: bool) -> Outcome | None:
        """`ended` belongs to the wait, and lets each call go on where the last one stopped."""

    async def cancel(self, ids: Sequence[UUID]) -> None: ...


@dataclass
class _Wait:
    call: BeginWait
    due_at: float | None  # by the monotonic clock
    began_at: float
    children: list[UUID] = field(default_factory=list)
    ended: list[bytes | FailedChild] = field(default_factory=list)


class WaitsInMemory:
    def __init__(self, children: Children | None) -> None:
        self._children = children
        self._waits: list[_Wait] = []

    async def answer(self, request: Request) -> Reply:
        match request:
            case BeginWait():
                return self._begin(request)
            case Check(waits):
                return await self._check(waits)
            case Linger(seconds):
                if began := [wait.began_at for wait in self._waits if wait.children]:
                    seconds = min(seconds, _LONGEST_POLL, _SHORTEST_POLL + (time.monotonic() - max(began)) / 10)
                await asyncio.sleep(seconds)
            case EndWait(wait) | CancelWait(wait):
                await self._cancel_children(self._waits[wait])
        return Reply()

    def note_children(self, wait: int, ids: Sequence[UUID]) -> None:
        self._waits[wait].children += ids

    async def close(self) -> None:
        for wait in self._waits:
            await self._cancel_children(wait)

    def _begin(self, call: BeginWait) -> Reply:
        if call.kind == "signal":
            raise CannotWait.because("app.bus.run makes no job, so no signal can be sent to it. Enqueue the train.")
        seconds, now = call.seconds if call.until is None else call.until - time.time(), time.monotonic()
        self._waits.append(_Wait(call, None if seconds is None else now + seconds, now))
        return Reply(len(self._waits) - 1, needs_children=call.kind == "children")

    async def _check(self, numbers: list[int]) -> Reply:
        reply, now = Reply(), time.monotonic()
        for number in sorted(numbers, key=lambda number: self._waits[number].due_at or 0):
            wait = self._waits[number]
            if wait.due_at is None:
                if outcome := await self._outcome_of_children(wait):
                    reply.ready.append((number, outcome))
            elif wait.due_at <= now:
                reply.ready.append((number, Outcome()))
            elif reply.next_in is None:
                reply.next_in = wait.due_at - now
        return reply

    async def _outcome_of_children(self, wait: _Wait) -> Outcome | None:
        if not (wait.children and self._children):
            return Outcome(outputs=[])
        return await self._children.outcome(wait.children, wait.ended, wait.call.stop_at_failure)

    async def _cancel_children(self, wait: _Wait) -> None:
        unended, wait.children, wait.ended = wait.children[len(wait.ended) :], [], []
        if unended and self._children:
            await self._children.cancel(unended)
