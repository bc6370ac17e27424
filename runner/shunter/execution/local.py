"""The executors that run a train in this process."""

import asyncio
import contextvars
import functools
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from shunter.catalog import TrainSpec
from shunter.errors import InvalidInput
from shunter.execution.context import RunContext, SyncRunContext
from shunter.execution.failure import Failed, Failure, detailed
from shunter.execution.run import Run
from shunter.jobs import ErrorCode

_MOST_THREADS = 10_000  # the worker's slots are the real limit; threads are made as they are needed


class LocalExecutor:
    """Reads the input, builds the train with its services, calls it and writes the output."""

    async def execute(self, train: TrainSpec, stored_input: bytes, run: Run) -> bytes:
        try:
            arguments = (train.input.load(stored_input),)
        except InvalidInput as error:
            message = f"The stored input no longer fits the train's model: {error.detail}"
            raise Failed(Failure(ErrorCode.INPUT_INCOMPATIBLE, message, final=True)) from error
        positional = arguments if train.takes_input else ()
        keywords = {train.context_parameter: self.context(run)} if train.context_parameter else {}

        if train.needs_services:
            async with train.built_to_run(train.injected_parameters.items()) as (instance, services):
                output = await self.call(instance.run, positional, keywords | services)
        else:
            output = await self.call(train.cls().run, positional, keywords)
        for ctx in keywords.values():
            ctx.check_awaited()

        try:
            return train.output.dump(train.output.as_declared(output))
        except Exception as error:
            message = "The train's output could not be stored."
            raise Failed(detailed(ErrorCode.TRAIN_FAILED, message, error, final=True)) from error

    def context(self, run: Run) -> RunContext | SyncRunContext:
        return RunContext(run)

    def call(self, fn: Callable[..., Any], positional: tuple[Any, ...], keywords: dict[str, Any]) -> Awaitable[Any]:
        called: Awaitable[Any] = fn(*positional, **keywords)
        return called


class ThreadExecutor(LocalExecutor):
    def __init__(self) -> None:
        self._threads: ThreadPoolExecutor | None = None

    def context(self, run: Run) -> SyncRunContext:
        return SyncRunContext(run, asyncio.get_running_loop())

    async def call(self, fn: Callable[..., Any], positional: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        self._threads = self._threads or ThreadPoolExecutor(_MOST_THREADS, "shunter-train")
        call = functools.partial(contextvars.copy_context().run, _outcome_of, fn, positional, keywords)
        thread = asyncio.get_running_loop().run_in_executor(self._threads, call)
        while True:
            try:
                output, error = await asyncio.shield(thread)
                break
            except asyncio.CancelledError:
                continue  # a thread cannot be stopped, so it keeps its slot and its subject until it returns
        if error is not None:
            raise error
        return output

    async def close(self) -> None:
        if threads := self._threads:
            self._threads = None
            threads.shutdown(wait=False)


def _outcome_of(
    fn: Callable[..., Any], positional: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Any, BaseException | None]:
    try:
        return fn(*positional, **keywords), None
    except BaseException as error:  # a future cannot carry every kind, such as StopIteration
        return None, error
