import asyncio
import sys
from collections.abc import Callable
from typing import Any

from shunter.catalog import Catalog, TrainSpec
from shunter.execution.local import LocalExecutor, ThreadExecutor
from shunter.execution.run import DetachedRun, Executor
from shunter.train import TrainName


class TrainBus:
    """Executes trains, each on its executor. It applies no authorization, cap, hook, subject or limit."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._executors: dict[object, Executor] = {"async": LocalExecutor(), "thread": ThreadExecutor()}
        self.detached_run: Callable[[], DetachedRun] = DetachedRun

    def executor_of(self, train: TrainSpec) -> Executor:
        kind = train.policy.executor or ("async" if train.is_async else "thread")
        return self._executors[kind] if isinstance(kind, str) else self._executors.setdefault(id(kind), kind)

    async def run(self, train: TrainName, input: object = None) -> Any:
        """Run a train now and give its output. It makes no job, and raises what the train raises."""
        spec = self._catalog.find(train)
        _, stored = spec.accept(input, sys.maxsize)
        run = self.detached_run()
        execution = asyncio.create_task(self.executor_of(spec).execute(spec, stored, run))
        try:
            return spec.output.load(await asyncio.shield(execution))
        finally:
            if not execution.done():
                run.cancelled = True
                execution.cancel()
                await asyncio.gather(execution, return_exceptions=True)

    async def close(self) -> None:
        for executor in self._executors.values():
            await executor.close()
