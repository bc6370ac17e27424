"""What a running train gets. `SyncRunContext` is the same for a plain def, whose calls block."""

import asyncio
import functools
import inspect
import itertools
import os
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime
from typing import Any, ParamSpec, TypeVar, Unpack, cast, overload
from uuid import UUID

from shunter.core.jobs import Accepted, all_accepted
from shunter.core.options import EnqueueOptions, Options, each_item, read_options
from shunter.core.principal import Principal
from shunter.errors import ShunterError
from shunter.execution.arguments import digest_of_call
from shunter.execution.child_keys import ChildKeys
from shunter.execution.failure import Failure, JunctionMismatch, RunEnded, failure_of
from shunter.execution.result_codecs import result_codec
from shunter.execution.run import Child, Junction, JunctionCall, Run
from shunter.logs import current_job
from shunter.store.open_transactions import SessionMisuse, refuse_second_writer
from shunter.trains.train import TrainName

P = ParamSpec("P")
T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Coroutine[Any, Any, Any]])

_LONGEST_NAME = 200
_CHILDREN_AT_ONCE = 1000
# The context and the path of the junction that the code is in. A junction that is skipped skips those inside it, so
# they have its path in their names and are counted apart from those outside.
_enclosing: ContextVar[tuple[object, str]] = ContextVar("shunter_junction", default=(None, ""))


class _NothingToAwait:
    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class _Context:
    """All that the two contexts do, as coroutines for the run's event loop. Each one passes `_check_may_write`."""

    _mismatch: JunctionMismatch | None = None

    def __init__(self, run: Run) -> None:
        self._run = run
        self._calls_of: defaultdict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        self._not_begun: dict[object, tuple[str, Coroutine[Any, Any, Any]]] = {}

    @property
    def job_id(self) -> UUID:
        return self._run.job_id

    @property
    def principal(self) -> Principal | None:
        return self._run.principal

    @property
    def attempt(self) -> int:
        """1 the first time. Retries and redeliveries both count."""
        return self._run.attempt

    @property
    def scheduled_at(self) -> datetime:
        return self._run.scheduled_at

    @property
    def cancelled(self) -> bool:
        """Whether to stop: for a cancel, a timeout, a shutdown or a lost lease, or because the attempt has ended."""
        return self._run.has_ended or self._run.check_cancelled()

    def progress(self, done: int, total: int | None = None) -> _NothingToAwait:
        """Show progress on the job. Call it as often as you like; it does not have to be awaited."""
        if not all(0 <= number < 2**63 for number in (done, total or 0)):
            raise ValueError("Progress is counted in whole numbers from 0 up.")
        if not self._run.has_ended:
            self._run.report_progress(int(done), None if total is None else int(total))
        return _NothingToAwait()

    def check_awaited(self) -> None:
        """Called when the train has returned. Raises if the job must not succeed all the same."""
        if self._mismatch:
            raise self._mismatch
        for name, call in self._not_begun.values():
            if inspect.getcoroutinestate(call) == inspect.CORO_CREATED:  # rather than cancelled before it began
                call.close()
                raise RuntimeError(f"The train returned without awaiting ctx.{name}(...).")

    def _check_may_write(self) -> None:
        if self._run.has_ended:
            raise RunEnded
        if self._mismatch:
            raise self._mismatch
        refuse_second_writer()

    # Junctions

    def _path(self) -> str:
        context, path = _enclosing.get()
        return path if context is self else ""

    def _junction_call(self, name: str, digest: bytes, concurrent: bool) -> JunctionCall:
        if not (name and name.isprintable() and len(name) <= _LONGEST_NAME):
            raise ValueError(f"A junction's name is printable text of 1 to {_LONGEST_NAME} characters.")
        name = self._path() + name
        return JunctionCall(name, next(self._calls_of[name]), digest, concurrent)

    async def _begin_junction(self, call: JunctionCall) -> Junction:
        self._check_may_write()
        try:
            junction = await self._run.begin_junction(call)
        except JunctionMismatch as mismatch:
            self._mismatch = mismatch  # The train may have had a wrong result, so it must not catch this and go on.
            raise
        if junction.kept is None:
            if self._run.has_ended:
                raise RunEnded
            if self._run.check_cancelled():
                raise asyncio.CancelledError
        return junction

    @contextmanager
    def _inside(self, name: str, occurrence: int) -> Iterator[None]:
        token = _enclosing.set((self, f"{name}#{occurrence}/"))
        try:
            with self._run.inside_junction(name, occurrence):
                yield
        finally:
            _enclosing.reset(token)

    def _within_cap(self, name: str, result: bytes) -> bytes:
        if len(result) > (limit := self._run.max_result_bytes):
            raise ValueError(f"The result of the junction {name} is over the {limit} bytes that can be kept.")
        return result

    async def _end_junction(self, name: str, occurrence: int, outcome: bytes | Failure) -> None:
        if isinstance(outcome, bytes):
            self._check_may_write()  # the function may have opened a session that is still open
            await self._run.end_junction(name, occurrence, outcome)
        else:
            with suppress(RunEnded, JunctionMismatch, SessionMisuse):  # the junction's own error matters more
                self._check_may_write()
                await self._run.end_junction(name, occurrence, outcome)

    # Children

    @functools.cached_property
    def _child_keys(self) -> ChildKeys:
        return ChildKeys(self._run)

    def _keyed(self, train: TrainName, items: list[tuple[object, Options]]) -> list[Child]:
        return self._child_keys.assign(train, self._path(), items)

    def _chunks(self, train: TrainName, inputs: Iterable[object], options: EnqueueOptions) -> Iterator[list[Child]]:
        """A fan-out is read as it is enqueued, so it neither blocks the event loop nor is all in memory at once."""
        items = each_item(inputs, options)
        yield self._keyed(train, list(itertools.islice(items, _CHILDREN_AT_ONCE)))  # even if empty, to check the train
        while chunk := list(itertools.islice(items, _CHILDREN_AT_ONCE)):
            yield self._keyed(train, chunk)

    async def _enqueue(self, train: TrainName, children: list[Child]) -> Sequence[Accepted | ShunterError]:
        self._check_may_write()
        return await self._run.enqueue(train, children)

    async def _activate(self, name: str, input: object) -> Accepted | None:
        self._check_may_write()
        return await self._run.activate(name, input)


def _must_be_awaited(method: Method) -> Method:
    """A forgotten `await` would otherwise drop a child or a step, and leave a job that has succeeded."""

    @functools.wraps(method)
    def tracked(self: _Context, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        async def begin() -> Any:
            del self._not_begun[token]
            return await method(self, *args, **kwargs)

        token, call = object(), begin()
        self._not_begun[token] = method.__name__, call
        return call

    return cast(Method, tracked)


class RunContext(_Context):
    @_must_be_awaited
    async def enqueue(self, train: TrainName, input: object = None, **options: Unpack[EnqueueOptions]) -> Accepted:
        """Enqueue a child job. It is trusted and commits at once, and a later attempt gets the same child."""
        return all_accepted(await self._enqueue(train, self._keyed(train, [(input, read_options(options))])))[0]

    @_must_be_awaited
    async def enqueue_many(
        self, train: TrainName, inputs: Iterable[object], **options: Unpack[EnqueueOptions]
    ) -> list[Accepted]:
        """Enqueue independent children, in order. The first refusal is raised, and the others stand."""
        chunks = self._chunks(train, inputs, options)
        return all_accepted([result for chunk in chunks for result in await self._enqueue(train, chunk)])

    @_must_be_awaited
    async def activate(self, name: str, input: object = None) -> Accepted | None:
        """Run a dormant dependent of this run's schedule."""
        return await self._activate(name, input)

    @overload
    async def junction(self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def junction(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @_must_be_awaited
    async def junction(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a named step once. A later attempt gets its kept result instead of repeating it."""
        concurrent = asyncio.current_task() is not self._run.task
        call, codec = self._junction_call(name, digest_of_call(fn, args, kwargs), concurrent), result_codec(fn)
        occurrence, kept = await self._begin_junction(call)
        if kept is not None:
            return codec.load(kept)
        try:
            with self._inside(call.name, occurrence):
                result = fn(*args, **kwargs)
                if inspect.isawaitable(result):
                    result = await result
            stored = self._within_cap(call.name, codec.dump(result))
        except Exception as error:
            await self._end_junction(call.name, occurrence, failure_of(error))
            raise
        await self._end_junction(call.name, occurrence, stored)
        return result


class SyncRunContext(_Context):
    def __init__(self, run: Run, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(run)
        self._loop = loop
        self._pid, self._loop_thread = os.getpid(), threading.get_ident()

    def enqueue(self, train: TrainName, input: object = None, **options: Unpack[EnqueueOptions]) -> Accepted:
        children = self._keyed(train, [(input, read_options(options))])
        return all_accepted(self._block_on(self._enqueue(train, children)))[0]

    def enqueue_many(
        self, train: TrainName, inputs: Iterable[object], **options: Unpack[EnqueueOptions]
    ) -> list[Accepted]:
        chunks = self._chunks(train, inputs, options)
        return all_accepted([result for chunk in chunks for result in self._block_on(self._enqueue(train, chunk))])

    def activate(self, name: str, input: object = None) -> Accepted | None:
        return self._block_on(self._activate(name, input))

    def junction(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        concurrent = current_job.get() is None  # a thread that the train starts does not inherit its context
        call, codec = self._junction_call(name, digest_of_call(fn, args, kwargs), concurrent), result_codec(fn)
        occurrence, kept = self._block_on(self._begin_junction(call))
        if kept is not None:
            result: T = codec.load(kept)
            return result
        try:
            with self._inside(call.name, occurrence):
                result = fn(*args, **kwargs)
                if inspect.iscoroutine(result):
                    result.close()
                    raise TypeError(f"The junction {name} is async, so a plain def must run it with asyncio.run.")
            stored = self._within_cap(call.name, codec.dump(result))
        except Exception as error:
            self._block_on(self._end_junction(call.name, occurrence, failure_of(error)))
            raise
        self._block_on(self._end_junction(call.name, occurrence, stored))
        return result

    def _block_on(self, call: Coroutine[Any, Any, T]) -> T:
        if refusal := self._why_no_answer():
            call.close()
            raise refusal
        future = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            return future.result()
        finally:
            if future.cancelled():
                raise asyncio.CancelledError from None  # unlike the future's own error, `except Exception` misses it

    def _why_no_answer(self) -> RuntimeError | None:
        """In these cases the event loop could not answer, and the call would wait for ever."""
        if self._run.has_ended:
            return RunEnded()
        if os.getpid() != self._pid:
            return RuntimeError("A forked process cannot use ctx. Return its result, and use ctx in the train.")
        if threading.get_ident() == self._loop_thread:
            return RuntimeError("A plain def's ctx blocks, so it cannot be used on the app's event loop.")
        return None
