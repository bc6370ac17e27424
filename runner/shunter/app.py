"""The app: its trains and services, and the in-process way to use them."""

import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, cast
from uuid import UUID
from zoneinfo import ZoneInfo

from shunter.admission.draft import read
from shunter.core.callbacks import check_callback, run_callback
from shunter.core.durations import Duration, in_seconds
from shunter.core.jobs import Accepted, Job, all_accepted
from shunter.core.options import DEFAULT_OPTIONS, EnqueueOptions, read_items, read_options
from shunter.core.permissions import require_operator
from shunter.core.principal import Authenticator, Caller, Principal, current_trust
from shunter.core.settings import Settings
from shunter.errors import ConfigurationError, NoDatabase
from shunter.execution.bus import TrainBus
from shunter.hooks.context import HookContext, current_hook
from shunter.hooks.transaction import own_session
from shunter.logs import protect_loggers
from shunter.manage.presenting import present_in_process
from shunter.runtime import Runtime
from shunter.schedules.timetable import Timetable
from shunter.store.dialects import database_for
from shunter.store.lookup import StoredJob
from shunter.store.open_transactions import refuse_second_writer
from shunter.store.records import Origin
from shunter.store.schema import migrate
from shunter.trains.catalog import Catalog
from shunter.trains.policy import TrainOptions
from shunter.trains.services import Services
from shunter.trains.signal import Payload, Signal
from shunter.trains.train import TrainName
from shunter.worker.children import DetachedParent

if TYPE_CHECKING:
    from sqlalchemy import MetaData
    from sqlmodel.ext.asyncio.session import AsyncSession

Definition = TypeVar("Definition", bound=Callable[..., Any])
Callback = TypeVar("Callback", bound=Callable[[], object])
Method = TypeVar("Method", bound=Callable[..., Coroutine[Any, Any, Any]])


def _on_the_apps_loop(method: Method) -> Method:
    """Lets the method be awaited on any event loop, in any thread."""

    @functools.wraps(method)
    async def passed_on(app: "App", /, *args: Any, **kwargs: Any) -> Any:
        return await app._loop.call(method(app, *args, **kwargs))

    return cast(Method, passed_on)


class App:
    def __init__(self, settings: Settings | None = None) -> None:
        protect_loggers()
        self.settings = settings or Settings()
        self.services = Services()
        self.trains = Catalog(self.services)
        self.schedules = Timetable()
        self.bus = TrainBus(self)
        self.authenticator: Authenticator | None = None  # for tokens that are neither API keys nor JWTs
        self._loop = self.bus.app_loop
        self._runtime: Runtime | None = None
        self._only_executes = False
        self._on_startup: list[Callable[[], object]] = []
        self._on_shutdown: list[Callable[[], object]] = []

    # Declaring

    def train(self, name: str, **options: Unpack[TrainOptions]) -> Callable[[Definition], Definition]:
        """Register a function, or a subclass of `Train`."""
        if callable(name):
            raise ConfigurationError('A train needs a name: write @app.train("some.name").')

        def register(definition: Definition) -> Definition:
            if self._runtime:
                raise ConfigurationError(f"The train {name} cannot be registered while the app is running.")
            self.trains.register(name, definition, options)
            return definition

        return register

    def schedule(
        self, name: str, train: TrainName, input: object = None, *, cron: str | None = None,
        every: Duration | None = None, after: str | None = None, tz: str | ZoneInfo | None = None,
        dormant: bool = False,
    ) -> None:  # fmt: skip
        """Make a job by `cron` (in `tz`, or UTC), `every` so many seconds, or `after` another schedule succeeds.

        A `dormant` dependent runs only when its parent's run calls `ctx.activate`.
        """
        if self._runtime:
            raise ConfigurationError(f"The schedule {name} cannot be declared while the app is running.")
        self.schedules.add(name, train, input, cron, every, after, tz, dormant)

    def on_startup(self, callback: Callback) -> Callback:
        """Called in order, once the database is ready and before any job is claimed or request is served."""
        check_callback(callback)
        self._on_startup.append(callback)
        return callback

    def on_shutdown(self, callback: Callback) -> Callback:
        """Called in reverse order, once the last job has stopped."""
        check_callback(callback)
        self._on_shutdown.append(callback)
        return callback

    # Running

    @asynccontextmanager
    async def running(self, worker: bool = True, trains: Sequence[str] = ()) -> AsyncIterator["App"]:
        """Migrate the database and start. A worker takes every train, or only those named in `trains`."""
        self._loop.refuse_after_fork()
        if self._runtime:
            raise RuntimeError("The app is running already.")
        if self.bus.in_pool_process:
            raise ConfigurationError('Importing the app starts it. Start it under `if __name__ == "__main__":`.')
        if unknown := set(trains) - self.trains.keys():
            raise ConfigurationError(f"The app has no train named {min(unknown)}.")
        self.schedules.check(self.trains)
        async with AsyncExitStack() as stack:
            stack.enter_context(self._loop.bound())
            database = database_for(self.settings)
            stack.push_async_callback(database.close)
            await migrate(database)
            taken = list(dict.fromkeys(map(self.trains.name_of, trains or self.trains))) if worker else []
            runtime = self._runtime = Runtime(self.trains, self.schedules, self.bus, self.settings, database, taken)
            self.bus.enqueuer = DetachedParent(runtime.admission)
            stack.callback(self._forget_runtime)
            await stack.enter_async_context(runtime.joined())
            await self._start_up(stack, self.trains, taken)
            await stack.enter_async_context(runtime.serving())
            yield self

    @asynccontextmanager
    async def executing(self, trains: Sequence[str]) -> AsyncIterator["App"]:
        """Start with no database, only to execute these trains through `bus`, as pool processes and runners do."""
        self._only_executes = True
        async with AsyncExitStack() as stack:
            stack.enter_context(self._loop.bound())
            stack.callback(setattr, self, "_only_executes", False)
            await self._start_up(stack, trains, trains)
            yield self

    @property
    def callbacks(self) -> list[Callable[[], object]]:
        return [*self._on_startup, *self._on_shutdown]

    @property
    def is_running(self) -> bool:
        return self._runtime is not None

    @property
    def runtime(self) -> Runtime:
        if self._runtime is None:
            if self._only_executes:
                raise NoDatabase("A pool process or a runner has no database. Its trains use `ctx` to enqueue.")
            raise RuntimeError("The app is not running: use `async with app.running()`.")
        return self._runtime

    # The user's own tables

    def session(self) -> AbstractAsyncContextManager["AsyncSession"]:
        """A session on Shunter's database, for a run or a callback. It commits when the block ends without raising."""
        if (ctx := self._enclosing_hook()) and ctx.hook.transaction:
            raise RuntimeError("Inside a hook, use ctx.session: a second transaction would not commit with the job.")
        return self._loop.entered(own_session(self.runtime.store))

    @_on_the_apps_loop
    async def create_tables(self, metadata: "MetaData") -> None:
        """Create those of your tables that are missing. Replicas that start together take turns."""
        if self._only_executes:
            return
        database = self.runtime.store.database
        async with database.writes.borrow(transaction=True, long_running=True) as link:
            await database.lock_schema(link)
            await link.sql.run_sync(metadata.create_all)

    # Work, through admission

    def enqueue(
        self, train: TrainName, input: object = None, *, principal: Principal | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> Coroutine[Any, Any, Accepted]:  # fmt: skip
        """Commit a job. Inside a hook it joins the hook's transaction, as `ctx.enqueue` does."""
        if hook := self._enclosing_hook():
            return self._loop.call(hook.enqueue_as(principal, train, input, options))

        async def enqueue() -> Accepted:
            admission, caller = self.runtime.admission, _writer(principal)
            with admission.counting_refusals(train):
                spec = await admission.find(train, caller)
                return await admission.enqueue(spec, input, caller, read_options(options))

        return self._loop.call(enqueue())

    def enqueue_many(
        self, train: TrainName, inputs: Iterable[object], *, principal: Principal | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> Coroutine[Any, Any, list[Accepted]]:  # fmt: skip
        """Independent enqueues, aged in order. If any is refused, the others stand and the first refusal is raised."""
        if hook := self._enclosing_hook():
            return self._loop.call(hook.enqueue_many_as(principal, train, inputs, options))

        async def enqueue() -> list[Accepted]:
            admission, caller = self.runtime.admission, _writer(principal)
            with admission.counting_refusals(train):
                spec = await admission.find(train, caller)
                return all_accepted(await admission.enqueue_batch(spec, read_items(inputs, options), caller))

        return self._loop.call(enqueue())

    @_on_the_apps_loop
    async def run(
        self, train: TrainName, input: object = None, *, principal: Principal | None = None,
        idempotency_key: str | None = None,
    ) -> Any:  # fmt: skip
        """Run a train here and now, as a job, and give its output. It skips the hook and the subject key."""
        admission, caller = self.runtime.admission, _writer(principal)
        with admission.counting_refusals(train):
            spec = await admission.find(train, caller)
            key = read_options({"idempotency_key": idempotency_key}).idempotency_key
            return spec.output.load((await self.runtime.direct.run(spec, input, caller, key)).output)

    @_on_the_apps_loop
    async def run_now(
        self, train: TrainName, input: object = None, *, principal: Principal | None = None,
        idempotency_key: str | None = None,
    ) -> Accepted:  # fmt: skip
        """Run the hook, and put the job ahead of the queue. A keyed train needs a trusted scope."""
        admission, caller = self.runtime.admission, _writer(principal)
        with admission.counting_refusals(train):
            spec = await admission.find(train, caller)
            if not caller.is_trusted:
                require_operator(caller)
            key = read_options({"idempotency_key": idempotency_key}).idempotency_key
            return await admission.run_now(spec, input, caller, key)

    @_on_the_apps_loop
    async def prepare(self, train: TrainName, input: object = None, *, principal: Principal | None = None) -> Any:
        """Authorize, and read the input under its caps. Gives the input as the train would get it; writes nothing."""
        admission, caller = self.runtime.admission, _caller(principal)
        with admission.counting_refusals(train):
            spec = await admission.find(train, caller)
            return (await read(spec, input, caller, DEFAULT_OPTIONS, Origin.ENQUEUE, self.settings)).input

    # Jobs. With no principal, every job is in reach.

    @_on_the_apps_loop
    async def job(self, job_id: UUID, *, wait: Duration = 0, principal: Principal | None = None) -> Job:
        """With `wait`, as soon as the job has ended, or else as it is after that long."""
        found = await self.runtime.operations.find(job_id, _caller(principal), in_seconds(wait))
        return self._shown(found, principal)

    @_on_the_apps_loop
    async def signal(
        self, job: UUID | Accepted | Job, signal: Signal[Payload] | str,
        payload: Payload | Mapping[str, Any] | bytes | None = None, *, principal: Principal | None = None,
        idempotency_key: str | None = None,
    ) -> None:  # fmt: skip
        """Commit a signal for the job to read. One with `roles` or `authorize` needs a principal or a trusted scope."""
        signals, caller = self.runtime.signals, _writer(principal)
        job_id = job.id if isinstance(job, Accepted | Job) else job
        recipient = await signals.find(job_id, signal if isinstance(signal, str) else signal.name, caller)
        await signals.send(recipient, payload, caller, idempotency_key)

    @_on_the_apps_loop
    async def cancel(self, job_id: UUID, *, principal: Principal | None = None) -> Job:
        return self._shown(await self.runtime.operations.cancel(job_id, _writer(principal)), principal)

    @_on_the_apps_loop
    async def requeue(self, job_id: UUID, *, principal: Principal | None = None) -> Job:
        """Gives the new job."""
        return self._shown(await self.runtime.operations.requeue(job_id, _writer(principal)), principal)

    @_on_the_apps_loop
    async def acknowledge(self, job_id: UUID, *, principal: Principal | None = None) -> Job:
        return self._shown(await self.runtime.operations.acknowledge(job_id, _writer(principal)), principal)

    @_on_the_apps_loop
    async def pause(self, train: TrainName) -> None:
        await self.runtime.operations.set_paused(self.trains.name_of(train), True, _writer(None))

    @_on_the_apps_loop
    async def resume(self, train: TrainName) -> None:
        await self.runtime.operations.set_paused(self.trains.name_of(train), False, _writer(None))

    @_on_the_apps_loop
    async def trigger(self, schedule: str) -> Accepted:
        """Make one of a schedule's jobs now."""
        return await self.runtime.schedules.trigger(schedule, _writer(None))

    def _shown(self, job: StoredJob, viewer: Principal | None) -> Job:
        return present_in_process(job, self.trains.get(job.row.train), viewer)

    def _enclosing_hook(self) -> HookContext | None:
        """The hook that this call is part of.

        A task that a hook started stays part of it if the hook fails, so that its enqueues are refused. Once the hook
        has succeeded, the task's enqueues are ordinary ones.
        """
        ctx = current_hook.get()
        return ctx if ctx and ctx.admission.catalog is self.trains and not ctx.hook.succeeded else None

    async def _start_up(self, stack: AsyncExitStack, known: Iterable[str], taken: Sequence[str]) -> None:
        stack.push_async_callback(self.bus.close)
        for callback in self._on_startup:
            await run_callback(callback)
        for callback in self._on_shutdown:
            stack.push_async_callback(run_callback, callback)
        self.trains.check_services(known)
        await self.bus.warm(taken)
        if self.settings.tracing:  # after the callbacks, which may set a tracer provider
            from shunter.tracing.exporting import exporting

            await stack.enter_async_context(exporting())

    def _forget_runtime(self) -> None:
        self._runtime = self.bus.enqueuer = None


def _caller(principal: Principal | None) -> Caller:
    return Caller(principal, current_trust.get())


def _writer(principal: Principal | None) -> Caller:
    refuse_second_writer()
    return _caller(principal)
