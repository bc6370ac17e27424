"""The two sides of an executor: what it is asked to do, and what it may ask of whoever keeps the job."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from typing import Protocol
from uuid import UUID

from shunter.admission.options import Options
from shunter.catalog import TrainSpec
from shunter.errors import ShunterError
from shunter.execution.failure import Failure
from shunter.jobs import Accepted, new_job_id
from shunter.principal import Principal
from shunter.train import TrainName


class Run(ABC):
    """One execution, as `RunContext` reaches it. Its coroutines belong to the event loop that started it."""

    __slots__ = ()

    @property
    @abstractmethod
    def job_id(self) -> UUID: ...

    @property
    @abstractmethod
    def attempt(self) -> int: ...

    @property
    @abstractmethod
    def principal(self) -> Principal | None: ...

    @property
    @abstractmethod
    def scheduled_at(self) -> datetime: ...

    @property
    def must_not_overlap(self) -> bool:
        """Whether a subject or a `concurrency` limit forbids it to go on once its job may be given to another."""
        return False

    def lease_left(self) -> float:
        """Seconds until it must stop, unless the lease is renewed first. May be called from any thread."""
        return math.inf

    def note_waiting(self) -> None:  # noqa: B027
        """The executor has no place for the train yet. Until `note_started`, its timeout does not run."""

    def note_started(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def check_cancelled(self) -> bool:
        """Whether the train should stop. Once it has been told so, what it returns may be incomplete."""

    @abstractmethod
    def report_progress(self, done: int, total: int | None) -> None:
        """Never blocks, and may be called from any thread."""

    @abstractmethod
    async def begin_junction(self, name: str, occurrence: int) -> bytes | None:
        """The stored result, if an earlier attempt finished this junction. Raises CancelledError if it must stop."""

    def inside_junction(self, name: str, occurrence: int) -> AbstractContextManager[object]:
        """Entered around a junction's function, on the thread that calls it."""
        return nullcontext()

    @abstractmethod
    async def end_junction(self, name: str, occurrence: int, outcome: bytes | Failure) -> None: ...

    @abstractmethod
    async def enqueue(
        self, train: TrainName, items: Sequence[tuple[object, Options]]
    ) -> Sequence[Accepted | ShunterError]: ...

    @abstractmethod
    async def activate(self, schedule: str, input: object) -> Accepted | None: ...


class Executor(Protocol):
    async def execute(self, train: TrainSpec, stored_input: bytes, run: Run) -> bytes:
        """Give the output as stored, or raise. When cancelled, it ends only once the train has really stopped."""


class DetachedRun(Run):
    """An execution with no job behind it: junctions are simply called, and progress goes nowhere."""

    def __init__(self) -> None:
        self._id, self._at = new_job_id(), datetime.now(UTC)
        self.cancelled = False

    @property
    def job_id(self) -> UUID:
        return self._id

    @property
    def attempt(self) -> int:
        return 1

    @property
    def principal(self) -> Principal | None:
        return None

    @property
    def scheduled_at(self) -> datetime:
        return self._at

    def check_cancelled(self) -> bool:
        return self.cancelled

    def report_progress(self, done: int, total: int | None) -> None:
        pass

    async def begin_junction(self, name: str, occurrence: int) -> bytes | None:
        return None

    async def end_junction(self, name: str, occurrence: int, outcome: bytes | Failure) -> None:
        pass

    async def enqueue(
        self, train: TrainName, items: Sequence[tuple[object, Options]]
    ) -> Sequence[Accepted | ShunterError]:
        raise RuntimeError("ctx.enqueue needs Shunter to be running: use `async with app.running()`.")

    async def activate(self, schedule: str, input: object) -> Accepted | None:
        raise RuntimeError("Only a schedule's run can activate a dependent.")
