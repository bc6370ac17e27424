"""The run of a train that has no job."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Protocol
from uuid import UUID

from shunter.core.jobs import Accepted, new_job_id
from shunter.core.principal import Principal
from shunter.errors import ShunterError
from shunter.execution.child_keys import by_position
from shunter.execution.failure import Failure
from shunter.execution.flow.in_memory import Children, WaitsInMemory
from shunter.execution.run import Child, Junction, JunctionCall, Place, Run
from shunter.execution.wait_requests import Reply, Request
from shunter.trains.catalog import Catalog
from shunter.trains.spec import TrainSpec
from shunter.trains.train import TrainName


class Parent(Children, Protocol):
    """What such a run needs in order to enqueue children and wait for them."""

    async def enqueue(self, train: TrainName, children: Sequence[Child]) -> Sequence[Accepted | ShunterError]: ...


class DetachedRun(Run):
    """Junctions are simply called, waits stay in memory, and progress goes nowhere."""

    def __init__(self, train: TrainSpec, catalog: Catalog, parent: Parent | None) -> None:
        self.train = train
        self.loop = asyncio.get_running_loop()
        self.waits = WaitsInMemory(parent)
        self._catalog = catalog
        self._parent = parent
        self._id, self._at = new_job_id(), datetime.now(UTC)

    @property
    def job_id(self) -> UUID:
        return self._id

    @property
    def catalog(self) -> Catalog:
        return self._catalog

    @property
    def attempt(self) -> int:
        return 1

    @property
    def principal(self) -> Principal | None:
        return None

    @property
    def scheduled_at(self) -> datetime:
        return self._at

    @property
    def has_ended(self) -> bool:
        return self.task is None or self.task.done()

    def _store_progress(self, done: int, total: int | None) -> None:
        pass

    async def begin_junction(self, call: JunctionCall) -> Junction:
        return Junction(call.order)

    async def end_junction(self, name: str, occurrence: int, outcome: bytes | Failure, turn: int | None) -> None:
        pass

    async def enqueue(
        self, train: TrainName, children: Sequence[Child], place: Place
    ) -> Sequence[Accepted | ShunterError]:
        if self._parent is None:
            raise RuntimeError("A train's children need Shunter to be running: use `async with app.running()`.")
        if place.wait is None:
            return await self._parent.enqueue(train, children)
        results = await self._parent.enqueue(train, by_position(str(new_job_id()), 0, children))
        self.waits.note_children(place.wait, [result.id for result in results if isinstance(result, Accepted)])
        return results

    async def answer(self, request: Request) -> Reply:
        return await self.waits.answer(request)

    async def activate(self, schedule: str, input: object) -> Accepted | None:
        raise RuntimeError("Only a schedule's run can activate a dependent.")
