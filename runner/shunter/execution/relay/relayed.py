"""The end of a relayed run that has the train.

Its messages travel on a side loop, so a train that blocks its own loop still reports progress and learns of a stop.
"""

import asyncio
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from datetime import datetime
from typing import cast
from uuid import UUID

from shunter.admission.options import Options
from shunter.catalog import Catalog
from shunter.errors import InputTooLarge, InvalidInput, ShunterError
from shunter.execution.bus import TrainBus
from shunter.execution.failure import Failure, failure_of, output_too_large
from shunter.execution.relay import cargo
from shunter.execution.relay.messages import (
    Activate,
    Answer,
    BeginJunction,
    Call,
    Child,
    Ended,
    EndJunction,
    Enqueue,
    Enqueued,
    Input,
    Message,
    Progress,
    Raised,
    Start,
    Stop,
    encode,
)
from shunter.execution.run import Run
from shunter.jobs import Accepted
from shunter.logs import current_job
from shunter.principal import Principal, stored_principal
from shunter.train import TrainName

_PROGRESS_INTERVAL = 0.1
_ROOM_PER_CHILD = 2048  # for its options, and for its refusal in the answer


class RelayedRun(Run):
    """Made on the side loop, where `send` is called and `hear`, `stop` and `abandon` belong."""

    def __init__(
        self, start: Start, catalog: Catalog, send: Callable[[bytes], object], train_loop: asyncio.AbstractEventLoop
    ) -> None:
        self.start = start
        self.told_to_stop = False
        self._catalog = catalog
        self._send = send
        self._train_loop = train_loop
        self._side_loop = asyncio.get_running_loop()
        self._numbers = itertools.count()
        self._unanswered: dict[int, Future[Answer]] = {}
        self._unsent_progress: Progress | None = None
        self._task: asyncio.Task[None] | None = None
        self._executing = self._stopped = self._abandoned = False

    def begin(self, bus: TrainBus) -> asyncio.Future[Ended]:
        ended: asyncio.Future[Ended] = self._side_loop.create_future()

        def end(outcome: bytes | Failure) -> None:
            self._send_progress()
            self.abandon()
            ended.set_result(Ended(outcome, self.told_to_stop))

        async def execute() -> None:
            self._side_loop.call_soon_threadsafe(end, await self._outcome(bus))

        def start_task() -> None:
            self._task = asyncio.create_task(execute())

        self._train_loop.call_soon_threadsafe(start_task)
        return ended

    def hear(self, message: Message) -> None:
        if isinstance(message, Stop):
            self.stop()
        elif isinstance(message, Answer) and (waiting := self._unanswered.pop(message.call, None)):
            waiting.set_result(message)

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            self._train_loop.call_soon_threadsafe(self._interrupt)

    def abandon(self) -> None:
        """No answer will come any more, so every call, now or later, raises CancelledError."""
        self._abandoned = True
        while self._unanswered:
            number, waiting = self._unanswered.popitem()
            waiting.set_result(Answer(number, raised=cargo.pack_error(asyncio.CancelledError())))

    # What the train calls

    @property
    def job_id(self) -> UUID:
        return self.start.job_id

    @property
    def attempt(self) -> int:
        return self.start.attempt

    @property
    def principal(self) -> Principal | None:
        return stored_principal(self.start.principal, self.start.roles)

    @property
    def scheduled_at(self) -> datetime:
        return self.start.scheduled_at

    def check_cancelled(self) -> bool:
        self.told_to_stop |= self._stopped
        return self.told_to_stop

    def report_progress(self, done: int, total: int | None) -> None:
        is_due, self._unsent_progress = self._unsent_progress is not None, Progress(done, total)
        if not is_due:
            self._side_loop.call_soon_threadsafe(self._side_loop.call_later, _PROGRESS_INTERVAL, self._send_progress)

    async def begin_junction(self, name: str, occurrence: int) -> bytes | None:
        kept = (await self._ask(BeginJunction(next(self._numbers), name, occurrence))).kept
        if kept is None and self.check_cancelled():
            raise asyncio.CancelledError
        return kept

    async def end_junction(self, name: str, occurrence: int, outcome: bytes | Failure) -> None:
        if isinstance(outcome, bytes) and len(outcome) > (limit := self.start.max_result_bytes):
            raise ValueError(f"The result of the junction {name} is over the {limit} bytes that can be kept.")
        await self._ask(EndJunction(next(self._numbers), name, occurrence, outcome))

    async def enqueue(self, train: TrainName, items: Sequence[tuple[object, Options]]) -> list[Accepted | ShunterError]:
        name, packed = self._catalog.name_of(train), list[Child | ShunterError]()
        for input, options in items:
            try:
                packed.append(cargo.pack_child(self._packed(input, name), options))
            except (InvalidInput, InputTooLarge) as refusal:
                packed.append(refusal)
        jobs: list[Enqueued | Raised] = []
        for chunk in self._chunks([child for child in packed if isinstance(child, Child)]):
            jobs += (await self._ask(Enqueue(next(self._numbers), name, chunk))).jobs
        results = map(_result_of, jobs)
        return [next(results) if isinstance(child, Child) else child for child in packed]

    async def activate(self, schedule: str, input: object) -> Accepted | None:
        packed = None if input is None else self._packed(input, None)
        jobs = (await self._ask(Activate(next(self._numbers), schedule, packed))).jobs
        return cast(Accepted, _result_of(jobs[0])) if jobs else None

    async def _outcome(self, bus: TrainBus) -> bytes | Failure:
        current_job.set((self.job_id, self.start.train))
        self._executing = True
        try:
            if self.check_cancelled():
                raise asyncio.CancelledError
            train = self._catalog.find(self.start.train)
            output = await bus.executor_here(train).execute(train, self.start.input, self)
        except BaseException as error:  # whatever a train raises is its job's failure, not this process's
            return failure_of(error)
        limit = self.start.max_result_bytes
        return output if len(output) <= limit else output_too_large(len(output), limit)

    def _interrupt(self) -> None:
        # One that has not started yet sees the stop when it does.
        if self._task and self._executing and self._task.cancel():
            self.told_to_stop |= self._catalog[self.start.train].is_async

    def _send_progress(self) -> None:
        progress, self._unsent_progress = self._unsent_progress, None
        if progress and not self._abandoned:
            self._send(encode(progress))

    async def _ask(self, call: Call) -> Answer:
        request, waiting = encode(call), Future[Answer]()
        waiting.set_running_or_notify_cancel()  # so that it can be answered even if the train stops waiting

        def send() -> None:
            self._unanswered[call.call] = waiting
            if self._abandoned:
                self.abandon()
            else:
                self._send(request)

        self._side_loop.call_soon_threadsafe(send)
        answer = await asyncio.wrap_future(waiting)
        if answer.raised:
            error = cargo.unpack_error(answer.raised)
            self.told_to_stop |= isinstance(error, asyncio.CancelledError)
            raise error
        return answer

    def _packed(self, given: object, train: str | None) -> Input:
        input = cargo.pack_input(given, self._catalog, train)
        if len(input.data) > self.start.max_result_bytes:
            raise InputTooLarge(train or "the schedule's train", len(input.data), self.start.max_input_bytes)
        return input

    def _chunks(self, children: list[Child]) -> Iterator[list[Child]]:
        chunk, size = list[Child](), 0
        for child in children:
            size += (weight := len(child.input.data) + _ROOM_PER_CHILD)
            if chunk and size > self.start.max_result_bytes:
                yield chunk
                chunk, size = [], weight
            chunk.append(child)
        yield chunk


def _result_of(job: Enqueued | Raised) -> Accepted | ShunterError:
    return Accepted(job.id, job.state) if isinstance(job, Enqueued) else cast(ShunterError, cargo.unpack_error(job))
