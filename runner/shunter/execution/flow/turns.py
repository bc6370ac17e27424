"""Gives a train its results in one order on every replay, so that a race always has the same winner."""

import asyncio
import heapq
import itertools
import math

# Turns of the event loop between two results. They let the first pass through the tasks, `gather`s and `wait`s
# around it, so that the train has acted on it before it gets the second.
_TIME_TO_ACT = 6
# How long later results wait for a kept one that the train has not asked for. It may never: its code may have changed.
_PATIENCE = 1.0


async def let_train_act() -> None:
    for _ in range(_TIME_TO_ACT):
        await asyncio.sleep(0)


class Turns:
    """The kept results have the turns from 0, in the order in which they first came back. New results follow them."""

    def __init__(self) -> None:
        self.concurrent = False  # whether the train has used its ctx from a task or a thread of its own
        self._kept = 0
        self._issued = 0
        self._next = 0
        self._given_up: set[int] = set()
        self._is_patient = True
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._arrived: asyncio.Event | None = None
        self._giving: asyncio.Task[None] | None = None

    def note_kept(self, count: int) -> None:
        self._kept = count
        self._issued = max(self._issued, count)

    def issue(self) -> int:
        """The turn of a new result. It must be taken or given up, since later ones wait for it."""
        self._issued += 1
        return self._issued - 1

    def give_up(self, turn: int) -> None:
        if turn >= self._next:
            self._given_up.add(turn)
            if self._arrived:
                self._arrived.set()

    async def take(self, turn: int) -> None:
        try:
            if turn < self._kept:  # Tasks that the train had started were running when this result first came.
                await asyncio.sleep(0)
                await asyncio.sleep(0)
            if self.concurrent:
                await self._wait_at(turn)
            else:
                self._next = max(self._next, turn + 1)
        except asyncio.CancelledError:
            self.give_up(turn)
            raise

    async def after_kept(self) -> None:
        """Holds a step back until the kept results are out, since one of them may make the train cancel it."""
        if self.concurrent and self._kept and (self._next < self._kept or (self._next == self._kept and self._giving)):
            await self._wait_at(self._kept - 0.5)

    async def _wait_at(self, place: float) -> None:
        loop = asyncio.get_running_loop()
        heapq.heappush(self._waiting, (place, next(self._arrivals), given := loop.create_future()))
        self._arrived = self._arrived or asyncio.Event()
        self._arrived.set()
        self._giving = self._giving or loop.create_task(self._give(self._arrived))
        await given

    async def _give(self, arrived: asyncio.Event) -> None:
        try:
            while self._waiting:
                while self._next in self._given_up:
                    self._given_up.remove(self._next)
                    self._next += 1
                place, _, given = self._waiting[0]
                if place > self._next:
                    await self._wait_for_earlier(arrived)
                    continue
                heapq.heappop(self._waiting)
                self._next = max(self._next, int(place) + 1)
                if not given.done():
                    given.set_result(None)
                    if isinstance(place, int):
                        await let_train_act()
        finally:
            self._giving = None

    async def _wait_for_earlier(self, arrived: asyncio.Event) -> None:
        """A new result is only being stored, so it is sure to come. A kept one is passed over if it does not."""
        is_kept = self._next < self._kept
        if is_kept and not self._is_patient:
            self._next = min(math.ceil(self._waiting[0][0]), self._kept)
            return
        arrived.clear()
        try:
            async with asyncio.timeout(_PATIENCE if is_kept else None):
                await arrived.wait()
        except TimeoutError:
            self._is_patient = False
