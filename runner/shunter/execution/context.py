"""What a running train gets. `SyncRunContext` is the same for a plain def, whose calls block."""

import asyncio
import functools
import hashlib
import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from itertools import islice
from typing import Any, ParamSpec, TypeVar, Unpack, cast, get_type_hints, overload
from uuid import UUID

from shunter.admission.options import EnqueueOptions, Options, each_item, read_options
from shunter.admission.transaction import refuse_second_writer
from shunter.codec import ValueCodec, to_json
from shunter.errors import InvalidInput, ShunterError
from shunter.execution.failure import Failure, failure_of
from shunter.execution.run import Run
from shunter.jobs import Accepted, all_accepted
from shunter.principal import Principal
from shunter.train import TrainName

P = ParamSpec("P")
T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Coroutine[Any, Any, Any]])

_LONGEST_NAME = 200
_CHILDREN_AT_ONCE = 1000
# A junction that is skipped skips those inside it, so they are counted apart from those outside.
_enclosing: ContextVar[tuple[object, str]] = ContextVar("shunter_junction", default=(None, ""))


class _NothingToAwait:
    def __await__(self) -> Generator[None, None, None]:
        yield from ()


class _Context:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._occurrences: Counter[object] = Counter()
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
        """Whether to stop: for a cancel, a timeout, a shutdown or a lost lease."""
        return self._run.check_cancelled()

    def progress(self, done: int, total: int | None = None) -> _NothingToAwait:
        """Show progress on the job. Call it as often as you like; it does not have to be awaited."""
        if not all(0 <= number < 2**63 for number in (done, total or 0)):
            raise ValueError("Progress is counted in whole numbers from 0 up.")
        self._run.report_progress(int(done), None if total is None else int(total))
        return _NothingToAwait()

    def check_awaited(self) -> None:
        """A forgotten `await` would otherwise drop a child or a step, and leave a job that has succeeded."""
        for name, call in self._not_begun.values():
            if inspect.getcoroutinestate(call) == inspect.CORO_CREATED:  # rather than cancelled before it began
                call.close()
                raise RuntimeError(f"The train returned without awaiting ctx.{name}(...).")

    def _path(self) -> str:
        context, path = _enclosing.get()
        return path if context is self else ""

    def _place(self, name: str) -> tuple[str, int]:
        if not (name and name.isprintable() and len(name) <= _LONGEST_NAME):
            raise ValueError(f"A junction's name is printable text of 1 to {_LONGEST_NAME} characters.")
        name = self._path() + name
        self._occurrences[name] += 1
        return name, self._occurrences[name]

    @contextmanager
    def _inside(self, name: str, occurrence: int) -> Iterator[None]:
        token = _enclosing.set((self, f"{name}#{occurrence}/"))
        try:
            with self._run.inside_junction(name, occurrence):
                yield
        finally:
            _enclosing.reset(token)

    def _keyed(self, train: TrainName, items: list[tuple[object, Options]]) -> list[tuple[object, Options]]:
        """Give each child a key, so that an enqueue can be tried again through an outage.

        A schedule's run gets the same keys on every attempt, so its fan-out is never made twice.
        """
        of_schedule = self.principal is not None and self.principal.id.startswith("schedule:")
        scope = f"{self.job_id} {0 if of_schedule else self.attempt} {self._path()}".encode()
        keyed = []
        for input, options in items:
            if options.idempotency_key is None:
                try:
                    content = hashlib.sha256(scope + to_json(input)).hexdigest() if of_schedule else scope.decode()
                except InvalidInput:
                    content = ""  # it is about to be refused
                self._occurrences[train, content] += 1
                # A train's name and its definition are counted apart, so their keys must differ too.
                key = f"{content} {self._occurrences[train, content]}{'' if isinstance(train, str) else ' defined'}"
                options = options._replace(idempotency_key=key)
            keyed.append((input, options))
        return keyed

    def _chunks(
        self, train: TrainName, inputs: Iterable[object], options: EnqueueOptions
    ) -> Iterator[list[tuple[object, Options]]]:
        """A fan-out is read as it is enqueued, so it neither blocks the event loop nor is all in memory at once."""
        items = each_item(inputs, options)
        yield self._keyed(train, list(islice(items, _CHILDREN_AT_ONCE)))  # even if empty: the train must exist
        while chunk := list(islice(items, _CHILDREN_AT_ONCE)):
            yield self._keyed(train, chunk)

    async def _enqueue(
        self, train: TrainName, items: list[tuple[object, Options]]
    ) -> Sequence[Accepted | ShunterError]:
        refuse_second_writer()
        return await self._run.enqueue(train, items)


def _must_be_awaited(method: Method) -> Method:
    @functools.wraps(method)
    def noting(self: _Context, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        async def begin() -> Any:
            del self._not_begun[token]
            return await method(self, *args, **kwargs)

        token, call = object(), begin()
        self._not_begun[token] = method.__name__, call
        return call

    return cast(Method, noting)


class RunContext(_Context):
    @_must_be_awaited
    async def enqueue(self, train: TrainName, input: object = None, **options: Unpack[EnqueueOptions]) -> Accepted:
        """Enqueue a child job. It is trusted, and commits at once."""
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
        refuse_second_writer()
        return await self._run.activate(name, input)

    @overload
    async def junction(self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    async def junction(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @_must_be_awaited
    async def junction(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a named step once. A later attempt gets its kept result instead of repeating it."""
        refuse_second_writer()
        place, codec = self._place(name), _result_codec(fn)
        if (kept := await self._run.begin_junction(*place)) is not None:
            return codec.load(kept)
        try:
            with self._inside(*place):
                result = fn(*args, **kwargs)
                if inspect.isawaitable(result):
                    result = await result
            outcome: bytes | Failure = codec.dump(result)
        except Exception as error:
            await self._run.end_junction(*place, failure_of(error))
            raise
        await self._run.end_junction(*place, outcome)
        return result


class SyncRunContext(_Context):
    def __init__(self, run: Run, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(run)
        self._loop = loop

    def enqueue(self, train: TrainName, input: object = None, **options: Unpack[EnqueueOptions]) -> Accepted:
        items = self._keyed(train, [(input, read_options(options))])
        return all_accepted(self._block_on(self._enqueue(train, items)))[0]

    def enqueue_many(
        self, train: TrainName, inputs: Iterable[object], **options: Unpack[EnqueueOptions]
    ) -> list[Accepted]:
        chunks = self._chunks(train, inputs, options)
        return all_accepted([result for chunk in chunks for result in self._block_on(self._enqueue(train, chunk))])

    def activate(self, name: str, input: object = None) -> Accepted | None:
        return self._block_on(self._run.activate(name, input))

    def junction(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        place, codec = self._place(name), _result_codec(fn)
        if (kept := self._block_on(self._run.begin_junction(*place))) is not None:
            result: T = codec.load(kept)
            return result
        try:
            with self._inside(*place):
                result = fn(*args, **kwargs)
            outcome = codec.dump(result)
        except Exception as error:
            self._block_on(self._run.end_junction(*place, failure_of(error)))
            raise
        self._block_on(self._run.end_junction(*place, outcome))
        return result

    def _block_on(self, call: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            return future.result()
        finally:
            if future.cancelled():
                raise asyncio.CancelledError from None  # the kind that `except Exception` lets by


_codecs: dict[object, ValueCodec] = {}


def _result_codec(fn: Callable[..., Any]) -> ValueCodec:
    while isinstance(fn, functools.partial):
        fn = fn.func
    fn = inspect.unwrap(fn)
    code = getattr(fn, "__code__", None)  # the same for every closure and bound method of one definition
    if code not in _codecs:
        try:
            _codecs[code] = ValueCodec(get_type_hints(fn, include_extras=True).get("return", Any) if code else Any)
        except NameError:  # an annotation that is imported only for the type checker
            _codecs[code] = ValueCodec(Any)
    return _codecs[code]
