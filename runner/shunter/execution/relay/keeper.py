"""The end of a relayed run that has the job. It serves the train's calls from the job's own `Run`."""

import asyncio
import contextvars
from collections.abc import Callable
from typing import TypeVar

from shunter.catalog import Catalog, TrainSpec
from shunter.errors import Refused, ShunterError
from shunter.execution.failure import Failed
from shunter.execution.relay import cargo
from shunter.execution.relay.messages import (
    Activate,
    Answer,
    BeginJunction,
    Call,
    Ended,
    EndJunction,
    Enqueue,
    Enqueued,
    Message,
    Progress,
    Start,
    Stop,
    encode,
)
from shunter.execution.run import Run
from shunter.jobs import ErrorCode
from shunter.settings import Settings

T = TypeVar("T")


def start_of(train: TrainSpec, stored_input: bytes, run: Run, settings: Settings) -> Start:
    principal = run.principal
    return Start(
        train.name,
        stored_input,
        run.job_id,
        run.attempt,
        principal.id if principal else None,
        principal.stored_roles if principal else None,
        run.scheduled_at,
        train.policy.timeout,
        settings.max_input_json_bytes,
        settings.max_request_body_bytes,
    )


async def despite_cancels(future: asyncio.Future[T], on_cancel: Callable[[], object] = lambda: None) -> T:
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            on_cancel()
    return future.result()


class Keeper:
    """All of its methods belong to the event loop that made it."""

    def __init__(self, run: Run, catalog: Catalog, send: Callable[[bytes], object]) -> None:
        self.stopping = False
        self._run = run
        self._catalog = catalog
        self._send = send
        self._context = contextvars.copy_context()
        self._calls: set[asyncio.Task[None]] = set()
        self._end: asyncio.Future[Ended] = asyncio.get_running_loop().create_future()

    def hear(self, message: Message) -> None:
        if self._end.done():
            return
        if isinstance(message, Ended):
            self._end.set_result(message)
        elif isinstance(message, Progress):
            self._run.report_progress(message.done, message.total)
        elif isinstance(message, Call):
            task = asyncio.create_task(self._answer(message), context=self._context.copy())
            self._calls.add(task)
            task.add_done_callback(self._calls.discard)

    def lose(self, error: Exception) -> None:
        """The train will never say that it has ended, and is known to have stopped."""
        if not self._end.done():
            self._end.set_exception(error)

    async def output(self, on_stop: Callable[[], object]) -> bytes:
        """Cancelling it asks the train to stop, and it goes on waiting until the train has."""

        def stop() -> None:
            if not self.stopping:
                self.stopping = True
                self._send(encode(Stop()))
                on_stop()

        try:
            ended = await despite_cancels(self._end, stop)
        finally:
            for call in self._calls:
                call.cancel()
        if ended.told_to_stop:
            self._run.check_cancelled()  # so that the job knows that the output may be incomplete
        if isinstance(ended.outcome, bytes):
            return ended.outcome
        if ended.outcome.code == ErrorCode.TRAIN_REFUSED:
            raise Refused(ended.outcome.message)
        failed = Failed(ended.outcome)
        if ended.outcome.traceback:
            failed.add_note(f"\nWhere the train ran:\n{ended.outcome.traceback}")
        raise failed

    async def _answer(self, call: Call) -> None:
        try:
            answer = encode(await self._serve(call))
        except (Exception, asyncio.CancelledError) as error:
            answer = encode(Answer(call.call, raised=cargo.pack_error(error)))
        if not self._end.done():
            self._send(answer)

    async def _serve(self, call: Call) -> Answer:
        run, catalog, answer = self._run, self._catalog, Answer(call.call)
        match call:
            case BeginJunction(_, name, occurrence):
                answer.kept = await run.begin_junction(name, occurrence)
            case EndJunction(_, name, occurrence, outcome):
                await run.end_junction(name, occurrence, outcome)
            case Enqueue(_, train, children):
                answer.jobs = [
                    cargo.pack_error(job) if isinstance(job, ShunterError) else Enqueued(job.id, job.state)
                    for job in await run.enqueue(train, [cargo.unpack_child(child, catalog) for child in children])
                ]
            case Activate(_, schedule, input):
                if accepted := await run.activate(schedule, input and cargo.unpack_input(input, catalog)):
                    answer.jobs = [Enqueued(accepted.id, accepted.state)]
        return answer
